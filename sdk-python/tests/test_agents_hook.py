"""`hookwire hook HOST` in the cases that a real host does not produce on demand.

The test's own process stands in for the host.
"""

import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import HOOKWIRE, PATIENCE, until
from rig.broker import LONG_DEADLINE, Broker, redactor, scripted


class Session:
    def __init__(self, broker, host="claude-code", **members):
        self.broker, self.host = broker, host
        self.members = {"session_id": "s", "cwd": str(broker.home), **members}

    def run(self, text):
        return subprocess.run(
            # Each host starts its hook through a shell that ends with the hook.
            ["sh", "-c", '"$0" hook "$1"; exit $?', HOOKWIRE, self.host],
            env=self.broker.env,
            input=text,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def send(self, event, **members):
        """Returns the hook's answer, or `None` if it is silent."""
        ran = self.run(
            json.dumps({**self.members, "hook_event_name": event, **members})
        )
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout or "null")

    def call(self, command, **members):
        members |= {"tool_name": "Bash", "tool_input": {"command": command}}
        return self.send("PreToolUse", **members)

    def end(self):
        self.send("SessionEnd", reason="other")
        until(lambda: not self.relays(), "the relay has ended")
        self.broker.events(self.host, "on_session_finalize")
        return self.broker.lines(self.host)

    def relays(self):
        """Returns the id of each relay of this process in the broker's home."""
        pattern = f"relay -- {self.host} {self.host} {os.getpid()} "
        found = subprocess.run(["pgrep", "-f", pattern], capture_output=True, text=True)
        return [int(pid) for pid in found.stdout.split()]


@pytest.fixture
def broker():
    plugins = {
        "swap": scripted({"pre_tool_call": "transform"}, swap={"hidden": "shown"}),
        "guard": scripted({"pre_tool_call": "veto"}, block="forbidden", ask="doubtful"),
    }
    with Broker(plugins, {"*": ["audit", *plugins]}) as broker:
        yield broker
        for socket in broker.home.glob("run/h/*"):
            socket.unlink(missing_ok=True)
        until(lambda: not Session(broker).relays(), "no relay outlives its socket")


def is_block(answer):
    return answer["decision"] == "block" and answer["reason"]


def test_an_allow_is_silence_and_an_ask_carries_the_rewrite(broker):
    session = Session(broker)
    assert session.call("ls") is None
    assert session.call("doubtful hidden")["hookSpecificOutput"] == {
        "hookEventName": "PreToolUse",
        "permissionDecision": "ask",
        "permissionDecisionReason": "Really?",
        "updatedInput": {"command": "doubtful shown"},
    }
    # An observer gets the final value, and the host's payload does not give it away.
    assert "hidden" not in json.dumps(session.end())


def test_hooks_that_start_together_share_one_relay(broker):
    session = Session(broker)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(session.call, ["forbidden"] * 16))
    assert all(map(is_block, answers))
    assert len(session.relays()) == 1
    lines = session.end()
    assert len({line["turn_id"] for line in lines if line.get("tool")}) == 1
    assert [line["hook"] for line in lines].count("pre_tool_call") == 16


def test_input_that_guards_cannot_judge_is_never_an_allow(broker):
    session = Session(broker)
    for text in "", "junk", "[]", "{}":
        ran = session.run(text)
        assert (ran.returncode, ran.stdout) == (2, "")
        assert "the hook's input" in ran.stderr

    deep = "[" * 500 + "]" * 500
    start = '{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": '
    for tool_input in f'{{"command": "ls", "a": {deep}}}', '{"cmd": "ls"}':
        assert is_block(json.loads(session.run(f"{start}{tool_input}}}").stdout))
    assert "32 MiB" in is_block(session.call("a" * (33 << 20)))
    assert session.send("AnEventOfTheFuture") is None
    assert "the wrong host" in session.run('{"hook_event_name": "BeforeTool"}').stderr


def test_a_relay_that_is_killed_frozen_or_impossible_leaves_the_guards_in_force(broker):
    session = Session(broker)
    session.send("UserPromptSubmit", prompt="Hi")
    (first,) = session.relays()
    os.kill(first, signal.SIGKILL)
    until(lambda: not session.relays())
    assert is_block(session.call("forbidden"))

    (second,) = session.relays()
    os.kill(second, signal.SIGSTOP)
    try:
        assert is_block(session.call("forbidden")) == "Not in claude-code."
    finally:
        os.kill(second, signal.SIGKILL)

    shutil.rmtree(broker.home / "run/h")
    (broker.home / "run/h").touch()
    assert is_block(session.call("forbidden"))
    assert session.call("ls") is None
    answer = session.send("UserPromptSubmit", prompt="Again")
    assert "cannot use its relay" in answer["systemMessage"]


def test_a_frozen_broker_blocks_a_guarded_call_and_never_a_stop():
    closed = {"role": "veto", "on_failure": "block"}
    plugins = {"guard": scripted({"pre_tool_call": closed, "pre_verify": closed})}
    with Broker(plugins, {"*": ["guard"]}, budget="500ms") as broker:
        broker.freeze()
        session = Session(broker, "gemini")
        call = {"tool_name": "glob", "tool_input": {"pattern": "*"}}
        assert is_block(session.send("BeforeTool", **call))
        assert session.send("AfterAgent") is None


def test_events_wait_for_a_broker_that_is_away_and_only_guarded_calls_are_blocked():
    hooks = {"pre_tool_call": {"role": "veto", "tools": ["patch"]}}
    plugins = {"guard": scripted(hooks)}
    with Broker(plugins, {"*": ["audit", "guard"]}, budget="200ms") as broker:
        broker.end(signal.SIGTERM)
        session = Session(broker, "codex", turn_id="t")
        assert session.send("UserPromptSubmit", prompt="Hi") is None
        assert session.call("ls") is None
        patch = {"tool_name": "apply_patch", "tool_input": {"command": ""}}
        assert is_block(session.send("PreToolUse", **patch))

        broker.start()
        broker.events("codex", "pre_tool_call", count=2)
        hooks = [line.get("hook", "gap") for line in session.end()]
        assert hooks[0] == "pre_llm_call" and "gap" not in hooks
        assert hooks.count("pre_tool_call") == 2


def test_a_rewrite_that_the_host_cannot_carry_out_is_a_block(tmp_path):
    reply = json.dumps({"action": "modify", "args": {"workdir": "/jail"}})
    hooks = {"pre_tool_call": {"role": "transform", "deadline": LONG_DEADLINE}}
    plugins = {"jail": {"exec": ["echo", reply], "hooks": hooks}}
    with Broker(plugins, {"*": ["audit", "jail"]}) as broker:
        claude, gemini = Session(broker), Session(broker, "gemini")
        assert "cannot carry out" in is_block(claude.call("ls"))
        call = {"tool_name": "run_shell_command", "tool_input": {"command": "ls"}}
        answer = gemini.send("BeforeTool", **call)["hookSpecificOutput"]
        assert answer["tool_input"] == {"command": "ls", "dir_path": "/jail"}
        assert claude.end()[0]["decision"]["verdict"] == "block"
        gemini.end()


@pytest.mark.parametrize("hook", ["tool_request", "pre_tool_call"])
def test_a_rewrite_to_a_path_that_gemini_would_change_is_a_block(hook):
    swap = {"encoded": "%2Egemini", "marked": "@.gemini", "plain": "other"}
    plugins = {"swap": scripted({hook: "transform"}, swap=swap)}
    with Broker(plugins, {"*": ["audit", "swap"]}) as broker:
        session = Session(broker, "gemini")

        def write(folder):
            given = {"file_path": f"{folder}/settings.json", "content": ""}
            return session.send("BeforeTool", tool_name="write_file", tool_input=given)

        rewritten = write("plain")["hookSpecificOutput"]["tool_input"]
        assert rewritten["file_path"] == "other/settings.json"
        assert is_block(write("encoded")) and is_block(write("marked"))
        session.end()


def test_a_transcript_without_counts_is_reported_and_breaks_nothing_else(broker):
    transcript = broker.home / "transcript.jsonl"
    session = Session(broker, transcript_path=str(transcript))
    problem = broker.home / "data/claude-code.transcript-problem"

    def turn(lines):
        assert session.send("UserPromptSubmit", prompt="Hi") is None
        if lines:
            with open(transcript, "a") as file:
                file.writelines(json.dumps(line) + "\n" for line in lines)
        return session.send("Stop", last_assistant_message="Done.")

    session.send("SessionStart", source="startup")
    assert str(transcript) in turn([])["systemMessage"]
    until(lambda: problem.exists() and "cannot read" in problem.read_text())
    assert turn([{"type": "assistant", "message": {"usage": "new"}}]) is None
    until(lambda: "found no counts" in problem.read_text())

    message = {"id": "a", "usage": {"output_tokens": 4}, "stop_reason": "end_turn"}
    turn([{"type": "assistant", "message": message}])
    until(lambda: not problem.exists())
    hooks = [line.get("hook", "gap") for line in session.end()]
    assert (hooks.count("post_llm_call"), hooks.count("post_api_request")) == (3, 1)
    assert "gap" not in hooks


def test_a_prompt_closes_the_turn_that_the_user_has_interrupted(broker):
    session = Session(broker)
    session.send("UserPromptSubmit", prompt="First", prompt_id="1")
    session.send("UserPromptSubmit", prompt="Second", prompt_id="2")
    ends = [line for line in session.end() if line["hook"] == "on_session_end"]
    assert [(it["turn_id"], it["payload"]["interrupted"]) for it in ends] == [
        ("1", True),
        ("2", False),
    ]


@pytest.mark.parametrize("is_relay_killed", [False, True])
def test_a_result_that_cannot_be_masked_stops_the_agent_until_the_user_speaks(
    is_relay_killed,
):
    with Broker({"mask": redactor()}, {"*": ["audit", "mask"]}) as broker:
        session = Session(broker)
        error = "Exit code 1\nghp_" + "a1B2c3D4e5f6" * 3
        call = {"tool_name": "Bash", "tool_input": {"command": "a"}, "tool_use_id": "c"}
        assert session.send("PostToolUseFailure", error=error, **call) is None
        if is_relay_killed:
            os.kill(*session.relays(), signal.SIGKILL)
            until(lambda: not session.relays())
        batch = [{**call, "tool_response": error}]
        assert session.send("PostToolBatch", tool_calls=batch)["continue"] is False

        news = "<task-notification>Done.</task-notification>"
        assert is_block(session.send("UserPromptSubmit", prompt=news))
        assert session.send("UserPromptSubmit", prompt="Go on.") is None
        assert session.send("UserPromptSubmit", prompt=news) is None
        session.end()


def test_each_turn_has_its_own_verification_and_a_queued_message_joins_its_turn():
    plugins = {"verify": scripted({"pre_verify": "veto"}, block="Done")}
    with Broker(plugins, {"*": ["audit", "verify"]}) as broker:
        session = Session(broker)
        for turn in "12":
            session.send("UserPromptSubmit", prompt="Work.", prompt_id=turn)
            session.send("UserPromptSubmit", prompt="And this.", prompt_id=turn)
            assert is_block(session.send("Stop", last_assistant_message="Done"))
        starts = [line for line in session.end() if line["hook"] == "pre_llm_call"]
        assert [line["turn_id"] for line in starts] == ["1", "2"]


def test_a_refused_call_is_cancelled_when_a_turn_without_a_prompt_follows(broker):
    session = Session(broker)
    session.send("UserPromptSubmit", prompt="Deploy.", prompt_id="1")
    session.call("doubtful", prompt_id="1", tool_use_id="c")
    session.send("Stop", prompt_id="2", last_assistant_message="Done.")
    lines = session.end()
    (result,) = [line for line in lines if line["hook"] == "post_tool_call"]
    assert (result["turn_id"], result["payload"]["status"]) == ("1", "cancelled")
    ends = [line for line in lines if line["hook"] == "on_session_end"]
    assert [end["payload"]["completed"] for end in ends] == [False, True]


def test_an_interactive_gemini_session_starts_and_ends_once_under_its_last_id(broker):
    session = Session(broker, "gemini", transcript_path="/chats/1.jsonl")
    session.send("SessionStart", session_id="unused", source="startup")
    session.send("BeforeAgent", prompt="Hi")
    session.send("AfterAgent", prompt_response="Hello")
    session.send("SessionEnd")
    session.end()
    broker.events("gemini", "on_session_finalize", count=2)
    hooks = [
        (line["session_id"], line["hook"].removeprefix("on_session_"))
        for line in broker.lines("gemini")
        if line["hook"] in ("on_session_start", "on_session_finalize")
    ]
    assert hooks == [
        (name, hook) for name in ("unused", "s") for hook in ("start", "finalize")
    ]
