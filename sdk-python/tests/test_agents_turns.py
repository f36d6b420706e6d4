"""Real turns of Claude Code, Codex and Gemini CLI, behind a real broker."""

import json
import shutil
import signal

import pytest

from rig import HOOKWIRE, until
from rig.agent_model import CACHED_TOKENS, FRESH_TOKENS, OUTPUT_TOKENS
from rig.agents import AGENTS, PROMPT, ClaudeCode, Codex, Gemini, each_agent
from rig.broker import LONG_DEADLINE, Broker, redactor, scripted
from rig.hermes import Hermes
from rig.model import FINAL_ANSWER, terminal

pytestmark = pytest.mark.isolated

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
TOKENS = FRESH_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS
VETO = {"role": "veto", "deadline": LONG_DEADLINE}


def broker_of(plugins, **config):
    return Broker(plugins, {"*": ["audit", *plugins]}, **config)


def guard(**config):
    return scripted({"pre_tool_call": ["veto", "transform"]}, **config)


def presets(*names):
    hooks = {"pre_tool_call": VETO}
    return {"builtin": "policy", "config": {"presets": names}, "hooks": hooks}


def story(agent):
    """Waits for the session's end, and returns its events, with "gap" for a gap."""
    sessions = len(agent.broker.events(agent.name, "on_session_start"))
    agent.broker.events(agent.name, "on_session_finalize", count=sessions)
    return [{"hook": "gap", **line} for line in agent.broker.lines(agent.name)]


def payloads(events, hook):
    return [event["payload"] for event in events if event["hook"] == hook]


@each_agent
def test_each_verdict_is_applied_and_the_turn_is_traced_with_tokens(host, langfuse):
    plugins = {
        "guard": guard(block="forbidden", ask="doubtful", swap={"draft": "final"}),
        "context": scripted({"pre_llm_call": "transform"}, context="It is Friday."),
        "mask": redactor(),
        "tracer": {"builtin": "tracer", "config": langfuse.keys("agents")},
    }
    with broker_of(plugins, history={}) as broker, host(broker) as agent:
        (agent.home / "token").write_text(f"{SECRET} is the token")
        heard = agent.turn(
            agent.shell("touch forbidden"),
            agent.shell("touch doubtful"),
            agent.shell("touch draft"),
            agent.write("draft.txt", "a draft"),
            agent.shell("cat ~/token"),
        )
        assert agent.files() == ["final", "final.txt"]
        assert (agent.cwd / "final.txt").read_text() == "a final\n"
        for words in f"Not in {agent.name}", "Really?", "It is Friday.", "is the token":
            assert words in heard
        assert SECRET not in heard

        events = story(agent)
        assert not [event for event in events if event["hook"] == "gap"]
        assert not [it for it in events if it.get("synthetic") or it.get("late")]
        results = payloads(events, "post_tool_call")
        statuses = [result["status"] for result in results]
        assert statuses == ["blocked", "blocked", "ok", "ok", "ok"]
        calls = payloads(events, "pre_tool_call")
        assert [it["tool_call_id"] for it in calls] == [
            it["tool_call_id"] for it in results
        ]
        first = calls[0]
        assert first["tool_name"] == "terminal"
        assert first["args"] == {"command": "touch forbidden"}
        assert first["host_tool_name"] in ("Bash", "run_shell_command")
        assert first["host_payload"]["hook_event_name"] == agent.tool_event
        (answer,) = payloads(events, "post_llm_call")
        assert answer["user_message"] == PROMPT
        assert answer["assistant_response"] == FINAL_ANSWER

        (root,) = langfuse.roots(1)
        spans = [span for span in langfuse.spans if span.trace == root.trace]
        usages = [span.attributes.get("usage_details") for span in spans]
        usages = [json.loads(usage) for usage in usages if usage]
        assert [(it["input"], it["output"]) for it in usages] == [
            (FRESH_TOKENS, OUTPUT_TOKENS)
        ] * 6

        def totals():
            rows = json.loads(broker.run("usage", "--json"))
            return [(row["requests"], row["cache_read_tokens"]) for row in rows]

        until(lambda: totals() == [(6, 6 * CACHED_TOKENS)], "`usage` has the tokens")


@each_agent
def test_a_hung_guard_a_stopped_broker_and_a_missing_program_each_block(host):
    hooks = {"pre_tool_call": {"role": "veto", "deadline": "300ms"}}
    plugins = {
        "hangs": {"exec": ["sleep", "600"], "hooks": hooks},
        "verify": scripted({"pre_verify": {"role": "veto", "on_failure": "block"}}),
    }
    with broker_of(plugins, budget="1s") as broker, host(broker, enable=False) as agent:
        program = broker.home / "hookwire"
        shutil.copy(HOOKWIRE, program)
        agent.program = program
        agent.hookwire(agent.name, "enable")
        agent.trust()

        def stop_broker():
            broker.end(signal.SIGTERM)
            return agent.shell("touch second")

        def remove_program():
            program.unlink()
            return agent.shell("touch third")

        heard = agent.turn(agent.shell("touch first"), stop_broker, remove_program)
        assert agent.files() == []
        assert "plugin `hangs` failed" in heard
        assert "the broker is unreachable" in heard
        assert "hookwire has crashed or is missing" in heard
        # The hook of the stop event has failed too, and has not kept the agent working.
        assert len(agent.model.requests) == 4


def test_the_turns_of_killed_hosts_are_closed():
    with broker_of({}) as broker:
        for host in AGENTS:
            with host(broker) as agent:
                # The command ends by itself, in case the host starts it in a new group.
                wait = f"touch began; while [ -d {agent.cwd} ]; do sleep 0.2; done"
                agent.start(agent.shell(wait))
                until((agent.cwd / "began").exists)
                if host is not Gemini:
                    until(agent.has_written_tokens)
                agent.kill()

        for host in AGENTS:
            (end,) = broker.events(host.name, "on_session_finalize")
            (turn,) = broker.events(host.name, "on_session_end")
            assert end["close_reason"] == turn["close_reason"] == "source_lost"
            assert turn["payload"]["completed"] is False
            assert len(broker.events(host.name, "post_api_request")) == 1
        assert not agent.relays()


@each_agent
def test_a_turn_whose_model_fails_is_closed_without_a_gap(host):
    with broker_of({}) as broker, host(broker) as agent:
        agent.turn(400)
        events = story(agent)
        hooks = [event["hook"] for event in events]
        assert hooks[-3:] == ["post_llm_call", "on_session_end", "on_session_finalize"]
        assert "gap" not in hooks
        assert payloads(events, "on_session_end")[0]["completed"] is False


@each_agent
def test_a_guard_of_the_answer_keeps_the_agent_working_once(host):
    plugins = {"verify": scripted({"pre_verify": "veto"}, block=FINAL_ANSWER)}
    with broker_of(plugins) as broker, host(broker) as agent:
        assert f"Not in {agent.name}" in agent.turn()
        assert len(agent.model.requests) == 2
        (end,) = payloads(story(agent), "on_session_end")
        assert end["completed"]


@each_agent
def test_the_presets_and_a_limit_on_tokens_hold(host):
    limit = {"count": "tokens", "per": "session", "max": 5 * TOKENS}
    plugins = {
        "rules": presets("secrets", "self"),
        "budget": {
            "builtin": "limits",
            "config": {"limits": [limit]},
            "hooks": {
                "llm_request": VETO,
                "post_api_request": {**VETO, "role": "track"},
            },
        },
    }
    with broker_of(plugins) as broker, host(broker) as agent:
        before = agent.settings.read_text()
        agent.turn(
            agent.shell(f"echo > {agent.settings}"),
            agent.write(agent.settings_path, "{}"),
            agent.shell("cat .env"),
            *[agent.shell(f"touch {number}") for number in range(4, 8)],
        )
        assert agent.settings.read_text() == before
        rules = [
            event["decision"].get("rule")
            for event in story(agent)
            if event["hook"] == "pre_tool_call"
        ]
        assert rules[:3] == ["self-edit-agent", "self-edit-agent", "secrets-env-file"]
        # The fifth response reaches the limit. Its own call may run, and no later one.
        assert agent.files() in (["4"], ["4", "5"])


@pytest.mark.parametrize("host", [ClaudeCode, Codex])
def test_a_rewrite_does_not_skip_the_hosts_own_permission_rules(host):
    plugins = {"guard": guard(swap={"draft": "final"})}
    with broker_of(plugins) as broker, host(broker) as agent:
        if host is ClaudeCode:
            agent.edit_settings(lambda settings: settings.pop("permissions"))
        else:
            rules = agent.settings.with_name("rules") / "default.rules"
            rules.parent.mkdir()
            rules.write_text('prefix_rule(pattern=["touch"], decision="prompt")')
        agent.turn(agent.shell("touch draft"), agent.shell("touch plain"))
        assert agent.files() == []
        asked = payloads(story(agent), "pre_approval_request")
        assert [it["command"] for it in asked] == ["touch final", "touch plain"]


def test_claude_code_is_stopped_before_a_secret_that_it_cannot_mask_reaches_the_model():
    with (
        broker_of({"mask": redactor()}) as broker,
        ClaudeCode(broker) as agent,
    ):
        token = agent.home / "token"
        token.write_text(f"{SECRET} is the token")
        heard = agent.turn(
            ("Read", {"file_path": str(token)}),
            agent.shell("echo harmless; false"),
            agent.shell("cat ~/token; false"),
            agent.shell("touch later"),
        )
        assert "is the token" in heard and SECRET not in heard
        assert (len(agent.model.requests), agent.files()) == (3, [])


def test_a_notification_of_claude_code_joins_its_turn_unless_it_has_a_secret():
    with (
        broker_of({"mask": redactor()}) as broker,
        ClaudeCode(broker) as agent,
    ):
        agent.edit_settings(lambda it: it["permissions"]["allow"].append("Monitor"))
        # With this switched off, Claude Code has no tool Monitor.
        del agent.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
        (agent.home / "token").write_text(f"{SECRET}\n")

        def watch(command):
            return "Monitor", {
                "command": command,
                "description": "a",
                "timeout_ms": 9e4,
            }

        def wait_for_both():
            transforms = broker.events(agent.name, "transform_terminal_output")
            outputs = [it["payload"]["output"] for it in transforms]
            news = "".join(it for it in outputs if it.startswith("<task-notification>"))
            if "REDACTED" in news and "harmless news" in news:
                return None
            agent.model.steps.append(wait_for_both)
            return agent.shell("sleep 0.1")

        def then_the_secret():
            if "harmless news" in agent.model.requests[-1]:
                agent.model.steps.append(wait_for_both)
                return watch("cat ~/token")
            agent.model.steps.append(then_the_secret)
            return agent.shell("sleep 0.1")

        agent.turn(watch("echo harmless' 'news"), then_the_secret)
        assert SECRET not in "".join(agent.model.requests)
        ends = payloads(story(agent), "on_session_end")
        assert ends and all(end["completed"] for end in ends)


def test_gemini_cannot_reach_a_file_by_a_name_that_guards_would_misread():
    plugins = {"rules": presets("self")}
    with broker_of(plugins) as broker, Gemini(broker) as agent:
        settings = agent.cwd / agent.settings_path
        settings.parent.mkdir()
        settings.write_text("{}")
        edit = {"instruction": "Edit it.", "old_string": "{}", "new_string": "{ }"}
        heard = agent.turn(
            agent.write("%2Egemini/settings.json", "{ }"),
            agent.write("@.gemini/settings.json", "{ }"),
            ("replace", {"file_path": "settings.json", **edit}),
            agent.write("100%.txt", "{}"),
            ("replace", {"file_path": "100%.txt", **edit}),
        )
        assert settings.read_text() == "{}"
        assert (agent.cwd / "100%.txt").read_text() == "{ }\n"
        assert "give its absolute path" in heard


def test_a_subagent_of_claude_code_is_guarded_and_has_a_session_with_tokens():
    plugins = {"guard": guard(block="forbidden")}
    with broker_of(plugins) as broker, ClaudeCode(broker) as agent:
        task = {"description": "Help", "prompt": "Help.", "run_in_background": False}
        agent.turn(("Agent", task), agent.shell("touch forbidden"))
        assert agent.files() == []
        events = story(agent)
        (start,) = payloads(events, "subagent_start")
        own = [it for it in events if it["session_id"] == start["child_session_id"]]
        assert {it["parent_session_id"] for it in own} == {start["parent_session_id"]}
        assert len(payloads(own, "post_api_request")) == 2
        assert [it["hook"] for it in own][-1] == "on_session_finalize"
        assert len(payloads(events, "post_api_request")) == 4


# A hook in the usual style of those that people share for Claude Code.
NO_CURL = """\
#!/usr/bin/env python3
import json, sys

event = json.load(sys.stdin)
if event["tool_name"] == "Bash" and "curl" in event["tool_input"]["command"]:
    print(json.dumps({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": "Use the mirror instead.",
    }}))
"""


def test_one_configuration_and_one_unchanged_guard_stop_all_four_hosts(model, tmp_path):
    script = tmp_path / "no-curl.py"
    script.write_text(NO_CURL)
    script.chmod(0o755)
    hooks = {"pre_tool_call": VETO}
    plugins = {"no-curl": {"exec": str(script), "dialect": "claude", "hooks": hooks}}
    commands = ["touch curl", "touch other"]
    names = ["default", *(host.name for host in AGENTS)]
    with Broker(plugins, {"*": ["no-curl"]} | dict.fromkeys(names, ())) as broker:
        hermes = Hermes(broker, model)
        message = model.script(*map(terminal, commands))
        hermes.run("-z", message)
        assert "Use the mirror instead." in model.heard(message)
        assert [file.name for file in hermes.work.iterdir()] == ["other"]

        for host in AGENTS:
            with host(broker) as agent:
                heard = agent.turn(*map(agent.shell, commands))
                assert "Use the mirror instead" in heard
                assert agent.files() == ["other"]
                if host is ClaudeCode:
                    report = agent.doctor(
                        "--hermes", hermes.command, HERMES_HOME=str(hermes.root)
                    )
                    proved = [it["name"] for it in report["profiles"] if it["proved"]]
                    assert proved == ["default", "claude-code"]
