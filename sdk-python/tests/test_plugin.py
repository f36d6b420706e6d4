"""The plugin API, behind a real broker."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import hookwire
from rig import ROOT, until
from rig.broker import Broker

PLUGIN = """
import asyncio, atexit, json, os, sys, threading, hookwire
plugin = hookwire.Plugin()

def note(text):
    with open(os.environ["HOOKWIRE_DATA_DIR"] + "/events.jsonl", "a") as notes:
        print(json.dumps({"hook": text}), file=notes)

atexit.register(note, "atexit")

@plugin.decide("pre_tool_call")
def sync(event):
    return eval(event.args["do"])

@plugin.decide("transform_llm_output")
async def later(event):
    try:
        await asyncio.sleep(event.payload["sleep"])
    except asyncio.CancelledError:
        note("cancelled")
        raise
    return hookwire.replace(event.payload["response_text"] + event.config["suffix"])

@plugin.observe("*")
async def observe(event):
    await asyncio.sleep(event.payload["sleep"])
    event.report_problem(event.payload.get("problem"))
    note(event.hook)

@plugin.on_gap
def gap(gap):
    note(f"{gap.reason} {gap.count}")

plugin.run()
"""


@pytest.fixture
def broker(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    hooks = {
        "pre_tool_call": {"role": ["veto", "transform"], "deadline": "20s"},
        "transform_llm_output": {"role": "transform", "deadline": "2s"},
        "*": "observe",
    }
    plugin = {
        "command": [sys.executable, str(tmp_path / "plugin.py")],
        "hooks": hooks,
        "config": {"suffix": "!"},
    }
    with Broker({"p": plugin}, {"work": ["p"]}) as broker:
        yield broker


def does(broker, expression):
    return broker.emit("pre_tool_call", "work", tool_name="t", args={"do": expression})


def notes(broker):
    return [line["hook"] for line in broker.lines("work", "p")]


def test_each_answer_arrives(broker):
    assert does(broker, "None")["verdict"] == "allow"
    decision = does(broker, "hookwire.block(event.tool + event.profile)")
    assert decision["message"] == "twork"
    assert does(broker, "hookwire.ask('?')")["verdict"] == "ask"
    assert does(broker, "hookwire.replace({'n': 2**70, 'f': 1.0})")["value"] == {
        "n": 2**70,
        "f": 1.0,
    }
    decision = broker.emit("transform_llm_output", "work", response_text="", sleep=0)
    assert decision["value"] == "!"


def test_a_raise_or_a_stray_return_value_fails_that_call_only(broker):
    for expression, words in [
        ("1 / 0", "ZeroDivision"),
        ("sys.exit(0)", "SystemExit"),
        ("False", "returns None or an Answer"),
    ]:
        answer = does(broker, expression)
        assert (answer["verdict"], answer["cause"]) == ("block", "failure")
        assert words in answer["message"]
    assert does(broker, "None")["verdict"] == "allow"
    assert broker.plugin("work", "p")["restarts"] == 0


def test_sync_handlers_run_side_by_side(broker):
    # All eight calls wait at one barrier, and then return None.
    barrier = "sys.__dict__.setdefault('meeting', threading.Barrier(8))"
    meet = f"{barrier}.wait() and None or None"
    with ThreadPoolExecutor(8) as pool:
        decisions = pool.map(lambda _: does(broker, meet), range(8))
        assert {decision["verdict"] for decision in decisions} == {"allow"}


def test_an_async_handler_is_cancelled_at_its_deadline(broker):
    decision = broker.emit("transform_llm_output", "work", response_text="", sleep=600)
    assert decision["value"] is None
    until(lambda: notes(broker) == ["cancelled"])


def test_observers_run_in_order_report_problems_and_exit_cleanly_beside_a_hung_thread(
    broker,
):
    does(broker, "threading.Thread(target=threading.Event().wait).start()")
    broker.emit("on_session_start", "work", sleep=0.3)
    broker.emit("on_session_reset", "work", sleep=0, problem="No key.")
    until(lambda: broker.plugin("work", "p")["detail"] == "No key.")
    broker.end(signal.SIGTERM)
    assert notes(broker) == ["on_session_start", "on_session_reset", "atexit"]


RETRYING = """
import json, hookwire
plugin = hookwire.Plugin()
refused = set()

def refuses(event):
    is_first = event.id not in refused
    refused.add(event.id)
    return is_first

def note(event):
    with open(event.data_dir / "events.jsonl", "a") as notes:
        print(json.dumps({"hook": event.hook}), file=notes)

@plugin.observe("on_session_start")
def raises(event):
    if refuses(event):
        raise hookwire.Retry("Busy.", after=0.3)
    note(event)

@plugin.observe("post_tool_call")
async def raises_later(event):
    if refuses(event):
        raise hookwire.Retry
    note(event)

@plugin.observe("on_session_reset")
def returns(event):
    return hookwire.Retry(after=-1) if refuses(event) else note(event)

@plugin.decide("pre_tool_call")
def guard(event):
    raise hookwire.Retry("Busy.")

plugin.run()
"""


def test_a_retry_brings_an_observed_event_again_and_fails_a_call(tmp_path):
    (tmp_path / "plugin.py").write_text(RETRYING)
    observed = ["on_session_start", "post_tool_call", "on_session_reset"]
    plugin = {
        "command": [sys.executable, str(tmp_path / "plugin.py")],
        "hooks": {
            "pre_tool_call": {"role": "veto", "deadline": "20s"},
            **dict.fromkeys(observed, "observe"),
        },
    }
    with Broker({"p": plugin}, {"work": ["p"]}) as broker:
        for hook in observed:
            broker.emit(hook, "work", session_id="s")
        until(lambda: notes(broker) == observed)
        decision = does(broker, "")
        assert (decision["verdict"], decision["cause"]) == ("block", "failure")


LINGERING = """
import atexit, json, os, signal, time, hookwire
plugin = hookwire.Plugin()
folder = os.environ["HOOKWIRE_DATA_DIR"]

@plugin.observe("*")
def observe(event):
    with open(folder + "/events.jsonl", "a") as notes:
        print(json.dumps({"hook": event.payload["n"]}), file=notes)
    if not os.path.exists(folder + "/terminated"):
        while not os.path.exists(folder + "/go"):
            time.sleep(0.01)
        open(folder + "/terminated", "w").close()
        atexit.register(time.sleep, 0.5)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)

plugin.run()
"""


def test_the_backlog_of_an_observer_that_is_terminated_goes_to_the_next(tmp_path):
    (tmp_path / "plugin.py").write_text(LINGERING)
    command = [sys.executable, str(tmp_path / "plugin.py")]
    plugin = {"command": command, "hooks": {"on_stream_start": "observe"}}
    with Broker({"p": plugin}, {"work": ["p"]}) as broker:
        for n in range(5):
            broker.emit("on_stream_start", "work", n=n)
        (broker.home / "data/p/work/go").touch()
        until(lambda: sorted(set(notes(broker))) == list(range(5)))


def test_a_second_handler_for_a_hook_is_refused():
    plugin = hookwire.Plugin()
    plugin.decide("pre_tool_call")(print)
    with pytest.raises(ValueError, match="has a handler already"):
        plugin.decide("pre_tool_call")(print)


def test_the_manuals_examples_work(tmp_path):
    guard, host = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL
    )
    assert len([line for line in guard.splitlines() if line]) <= 10
    alone = subprocess.run(
        [sys.executable, "-c", guard], capture_output=True, text=True
    )
    assert alone.returncode == 1
    assert "list the plugin in hookwire.yaml" in alone.stderr

    (tmp_path / "guard.py").write_text(guard)
    plugin = {
        "command": [sys.executable, str(tmp_path / "guard.py")],
        "hooks": {"pre_tool_call": {"role": "veto", "deadline": "20s"}},
    }
    with Broker({"guard": plugin}, {"work": ["guard"]}) as broker:
        printed = subprocess.check_output([sys.executable, "-c", host], env=broker.env)
        assert printed == b"No forced pushes.\n"
