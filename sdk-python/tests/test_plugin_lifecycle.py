"""A Python plugin from its start to its end: profiles, holds, reloads and its roles."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from rig import HOOKWIRE, PATIENCE, ROOT, until
from rig.broker import Broker
from rig.hermes import stopping

VETO = {"pre_tool_call": {"role": "veto", "deadline": "20s"}}


def defined(folder, source, **keys):
    path = folder / "plugin.py"
    path.write_text(
        f"import hookwire\nplugin = hookwire.Plugin()\n{source}\nplugin.run()"
    )
    return {"command": [sys.executable, str(path)], **keys}


def ran(broker, *args):
    return subprocess.run(
        [HOOKWIRE, *args], env=broker.env, capture_output=True, text=True
    )


def message(broker):
    return broker.emit("pre_tool_call", "work", tool_name="t", args={})["message"]


HOLDER = """
import json
holds = {}

@plugin.on_profile
def check(profile):
    profile.report_warning(f"{profile.profile} has {profile.config['word']}; fine")

@plugin.observe("*")
def observe(event):
    name = event.payload["name"]
    with open(event.data_dir / "events.jsonl", "a") as seen:
        print(json.dumps({"hook": name}), file=seen)
    holds[name] = event.hold()

@plugin.decide("pre_tool_call")
def end_hold(event):
    hold = holds.pop(event.args["name"])
    if event.args["how"] != "drop":
        getattr(hold, event.args["how"])()

@plugin.on_drain
def flush():
    for hold in holds.values():
        hold.acknowledge()
"""


def test_a_held_event_waits_for_its_hold_and_a_drain_may_end_that(tmp_path):
    hooks = {**VETO, "on_skill_lifecycle": "observe"}
    plugin = defined(
        tmp_path, HOLDER, hooks=hooks, config={"word": "w"}, delivery="durable"
    )
    with Broker({"p": plugin}, {"work": ["p"]}) as broker:

        def seen():
            return sorted(line["hook"] for line in broker.lines("work", "p"))

        assert broker.plugin("work", "p")["warnings"] == ["work has w; fine"]
        ends = ["acknowledge", "drop", "fail", "retry"]
        events = [{"name": name, "session_id": name} for name in ends]
        broker.replay("work", *[("on_skill_lifecycle", event) for event in events])
        until(lambda: seen() == ends)
        assert broker.plugin("work", "p")["queued"] >= 4
        for how in ends:
            args = {"name": how, "how": how}
            assert broker.emit("pre_tool_call", "work", args=args)["verdict"] == "allow"
        again = sorted([*ends, "drop", "retry"])
        until(lambda: seen() == again)

        broker.end(signal.SIGTERM)
        broker.start()
        assert (broker.plugin("work", "p")["queued"], seen()) == (0, again)


def test_rules_and_facts_reach_the_operator(tmp_path):
    source = """
@plugin.decide("pre_tool_call")
def guard(event):
    facts = {"weight": 3} if event.call.explain else {}
    return hookwire.Answer(
        "block", "No.", rule="heavy", shadow_rules={"light": "ask"}, facts=facts
    )
"""
    with Broker(
        {"p": defined(tmp_path, source, hooks=VETO)}, {"work": ["p"]}
    ) as broker:
        printed = broker.run("emit", "pre_tool_call", "--profile", "work", "--explain")
        assert all(word in printed for word in ["heavy", "light", "weight"]), printed


GUARD = 'plugin.decide("pre_tool_call")(lambda _: hookwire.block("No."))'
LOGGER = '\nplugin.observe("*")(lambda _: None)'


@pytest.mark.parametrize(
    ("source", "hooks", "state", "words"),
    [
        (GUARD, {"pre_tool_call": "observe"}, "degraded", "guards nothing"),
        (GUARD, {"*": "observe"}, "degraded", "guards nothing"),
        (GUARD + LOGGER, {"pre_tool_call": "observe"}, "ready", "guards nothing"),
        (GUARD + LOGGER, {"on_score": "observe"}, "ready", "guards nothing"),
        (GUARD, {"pre_verify": "veto"}, "degraded", "no handler that decides"),
        (GUARD, {**VETO, "on_score": "observe"}, "ready", "no handler that observes"),
        (GUARD + LOGGER, {**VETO, "*": "observe"}, "ready", None),
    ],
)
def test_a_role_that_does_not_fit_the_code_is_named(
    tmp_path, source, hooks, state, words
):
    plugins = {"p": defined(tmp_path, source, hooks=hooks)}
    with Broker(plugins, {"work": ["p"]}, all_start=False) as broker:
        until(lambda: broker.plugin("work", "p")["state"] != "starting")
        status = broker.plugin("work", "p")
        assert status["state"] == state
        assert "on one stream" not in " ".join(status["warnings"])
        if words is None:
            assert (status["detail"], status["warnings"]) == ("", [])
            return
        assert words in " ".join(ran(broker, "status").stdout.split())
        report = json.loads(ran(broker, "doctor", "--json").stdout)
        findings = report["problems" if state == "degraded" else "warnings"]
        assert words in json.dumps(findings)


def test_the_manuals_guard_keeps_its_state_through_a_reload(tmp_path):
    page = (ROOT / "docs/writing-plugins.md").read_text()
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    path = tmp_path / "quota.py"
    # A process that is slow to end would otherwise save its count too late.
    path.write_text(
        source.replace("def save():", "def save():\n    __import__('time').sleep(3)")
    )
    plugin = {"command": [sys.executable, str(path)], "hooks": VETO, "overlap": False}
    canaries = [{"command": "ls", "profile": "work", "expect": "allow"}]
    plugins = {"quota": {**plugin, "config": {"calls": 2}}}
    keys = {"canaries": canaries, "limits": {"drain": "60s"}}
    with Broker(plugins, {"work": ["quota"]}, **keys) as broker:
        assert message(broker) is None
        restarted = ran(broker, "reload", "--restart", "quota")
        assert restarted.returncode == 0, restarted.stderr
        assert "Canaries passed: 0" in restarted.stdout
        assert "this was not tried" in restarted.stderr
        assert "Canaries passed: 1" in broker.run("reload")
        assert [message(broker), message(broker)] == [None, "The quota is used up."]

        # The new process cannot be tried first, so its failure is reported later.
        path.write_text("raise SystemExit('broken')")
        restarted = ran(broker, "reload", "--restart", "quota")
        assert restarted.returncode == 1
        assert "is in force, but" in restarted.stderr and "broken" in restarted.stderr


@contextmanager
def dialling_in(folder, source, profiles=("work",)):
    """Runs a plugin that the broker has not launched. Yields the broker and it."""
    token = "a-token-of-some-length"
    plugins = {"p": {"token": token, "hooks": VETO}}
    listed = {profile: ["p"] for profile in profiles}
    with Broker(plugins, listed, all_start=False) as broker:
        address = f"unix://{broker.home}/run/plugin.sock"
        env = {"HOOKWIRE_ADDRESS": address, "HOOKWIRE_TOKEN": token}
        command = defined(folder, source)["command"]
        with stopping(subprocess.Popen(command, env=env, cwd=folder)) as process:
            broker.run("status", "--wait", "60s")
            yield broker, process


def test_a_plugin_that_was_not_launched_has_no_data_folder(tmp_path):
    source = 'plugin.decide("*")(lambda event: hookwire.block(repr(event.data_dir)))'
    with dialling_in(tmp_path, source) as (broker, _):
        assert message(broker) == "None"


WAITING = """
import pathlib, signal, time
# A background job starts with SIGINT ignored, and Python then sets no handler.
signal.signal(signal.SIGINT, signal.default_int_handler)

@plugin.decide("pre_tool_call")
def guard(event):
    pathlib.Path("called").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return hookwire.block("Finished.")
"""


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGTERM, 0), (signal.SIGINT, -signal.SIGINT)]
)
def test_a_replica_that_is_signalled_answers_the_call_it_holds(tmp_path, number, code):
    with (
        dialling_in(tmp_path, WAITING) as (broker, process),
        ThreadPoolExecutor() as threads,
    ):
        call = threads.submit(message, broker)
        until((tmp_path / "called").exists)
        process.send_signal(number)
        until(lambda: broker.plugin("work", "p")["state"] != "ready")
        (tmp_path / "go").touch()
        assert call.result() == "Finished."
        assert process.wait(PATIENCE) == code


def test_a_restart_of_the_broker_removes_no_profile_that_is_in_use(tmp_path):
    source = """
removed = []
plugin.on_profile_removed(lambda profile: removed.append(profile.profile))
plugin.decide("pre_tool_call")(lambda _: hookwire.block(repr(removed)))
"""
    with dialling_in(tmp_path, source, ["work", "*"]) as (broker, _):
        assert broker.emit("pre_tool_call", "unlisted")["message"] == "[]"
        broker.end(signal.SIGTERM)
        broker.start()
        broker.run("status", "--wait", "60s")
        assert message(broker) == "[]"


@pytest.mark.parametrize(("name", "code"), [("SIGINT", -signal.SIGINT), ("SIGTERM", 0)])
def test_one_signal_is_enough_after_run_has_failed(name, code):
    script = f"""
import signal, hookwire
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    hookwire.Plugin().run()
finally:
    signal.raise_signal(signal.{name})
"""
    ended = subprocess.run([sys.executable, "-c", script], env={}, timeout=PATIENCE)
    assert ended.returncode == code


def test_a_slow_decision_elsewhere_does_not_keep_the_new_process_waiting(tmp_path):
    (tmp_path / "slow").mkdir()
    hang = """
@plugin.decide("pre_llm_call")
def hang(event):
    (event.data_dir / "called").touch()
    __import__("time").sleep(3600)
"""
    hooks = {"pre_llm_call": {"role": "transform", "deadline": "1h"}}
    plugins = {
        "slow": defined(tmp_path / "slow", hang, hooks=hooks),
        "p": defined(tmp_path, GUARD, hooks=VETO, overlap=False, shared=True),
    }
    # The canary's profile has not joined, and gets no second process either.
    canaries = [{"command": "ls", "profile": "new", "expect": "block"}]
    profiles = {"*": ["p"], "home": ["slow"]}
    with Broker(plugins, profiles, budget="1h", canaries=canaries) as broker:
        assert "Canaries passed: 1" in broker.run("reload")
        emit = [HOOKWIRE, "emit", "pre_llm_call", "--profile", "home"]
        with subprocess.Popen(emit, env=broker.env) as waiting:
            try:
                until((broker.home / "data/slow/home/called").exists)
                broker.run("reload", "--restart", "p")
                assert message(broker) == "No."
            finally:
                waiting.kill()
