"""The gateway client: what it sends, and how it bears forks, signals and exits."""

import dataclasses
import datetime
import enum
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hookwire
from rig import PATIENCE, until
from rig.broker import Broker, scripted
from rig.hermes import stopping

GUARD = {"guard": scripted({"pre_tool_call": "veto"}, block="forbidden")}
PRELUDE = """
import os, subprocess, threading, hookwire
gateway = hookwire.Gateway()
def verdict(command):
    payload = {"tool_name": "terminal", "args": {"command": command}}
    decision = gateway.fire("pre_tool_call", "work", payload)
    return decision.verdict, decision.cause
"""


@pytest.fixture
def broker():
    with Broker(GUARD, {"work": ["guard", "audit"]}) as broker:
        yield broker


@pytest.fixture
def gateway(broker):
    gateway = hookwire.Gateway(broker.home)
    yield gateway
    gateway.close(0)


def run(broker, program):
    ran = subprocess.run(
        [sys.executable, "-c", PRELUDE + program],
        env=broker.env,
        capture_output=True,
        timeout=5 * PATIENCE,
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    colour: Colour


class Live:
    def __repr__(self):
        return "Live(token='secret')"


class Broken:
    def model_dump(self):
        raise ValueError


def nested(depth):
    return [] if depth == 1 else [nested(depth - 1)]


def test_awkward_values_arrive_in_their_documented_forms(broker, gateway):
    cycle = {"a": []}
    shared = [1]
    cycle["a"].append(cycle)
    forms = {
        "surrogate": ("a\ud800b\ud83d\ude00", "a\ufffdb😀"),
        "not finite": ([float("nan"), float("-inf")], [None, None]),
        "numbers": (
            [1, 1.0, 2**53 + 1, 10**30, True],
            [1, 1.0, 2**53 + 1, 10**30, True],
        ),
        "bytes": (b"ok\xff", "ok\\xff"),
        "cycle": (cycle, {"a": ["<cycle>"]}),
        "shared": ((shared, shared), [[1], [1]]),
        "keys": ({1: {2}, None: ()}, {"1": [2], "None": []}),
        "dataclass": (Point(1, Colour.RED), {"x": 1, "colour": "red"}),
        "texts": ([Path("/a"), datetime.date(2026, 1, 31)], ["/a", "2026-01-31"]),
        "live": (
            [Live(), Broken(), len],
            ["<Live>", "<Broken>", "<builtin_function_or_method>"],
        ),
        "deep": (nested(150), json.loads("[" * 100 + '"<too deep>"' + "]" * 100)),
    }
    gateway.fire(
        "on_session_start", "work", {name: given for name, (given, _) in forms.items()}
    )
    arrived = broker.events("work")[0]["payload"]
    assert json.dumps(arrived, sort_keys=True) == json.dumps(
        {name: value for name, (_, value) in forms.items()}, sort_keys=True
    )


def test_a_value_that_cannot_be_sent_whole_is_never_judged_in_part(gateway):
    huge = ["x" * 1000]
    for _ in range(60):
        huge = [huge, huge]
    for args, failure in [({"a": nested(150)}, "too_deep"), ({"a": huge}, "oversize")]:
        decision = gateway.decide(
            hookwire.Envelope("pre_tool_call", "work"), {"args": args}
        )
        assert (decision.verdict, decision.steps) == ("block", [("guard", failure)])


def test_a_payload_is_captured_at_once_and_only_as_far_as_it_is_wanted():
    class Unwanted:
        def model_dump(self):
            raise KeyboardInterrupt

    narrow = {"builtin": "jsonl", "fields": [{"conversation_history": {"last": 2}}]}
    with Broker({"audit": narrow}, {"work": ["audit"]}) as broker:
        gateway = hookwire.Gateway(broker.home)
        history = [Unwanted(), {"n": 2}, {"n": 3}]
        until(lambda: gateway.is_live)
        gateway.fire(
            "pre_llm_call",
            "work",
            {"conversation_history": history, "request": Unwanted()},
        )
        history[2]["n"] = "changed"
        assert broker.events("work")[0]["payload"] == {
            "conversation_history": [{"n": 2}, {"n": 3}]
        }
        with pytest.raises(KeyboardInterrupt):
            gateway.fire("pre_llm_call", "work", {"conversation_history": [Unwanted()]})
        gateway.close()


def test_a_thousand_spawns_from_threads_cause_no_hang_and_no_stray_output(broker):
    program = """
def spawn():
    for _ in range(125):
        command = ["echo", "child"]
        ran = subprocess.run(command, capture_output=True, preexec_fn=os.setsid)
        assert (ran.stdout, ran.stderr) == (b"child\\n", b"")
        assert verdict("forbidden") == ("block", "policy")
threads = [threading.Thread(target=spawn) for _ in range(8)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
"""
    run(broker, program)
    assert len(broker.events("work", "pre_tool_call", count=1000)) == 1000


def test_a_forked_child_is_a_source_of_its_own_and_the_parent_goes_on(broker):
    program = """
for _ in range(20):
    assert verdict("parent") == ("allow", None)
    if not (child := os.fork()):
        raise SystemExit(verdict("forbidden") != ("block", "policy"))
    assert os.waitpid(child, 0)[1] == 0
"""
    run(broker, program)
    events = broker.events("work", count=40)
    assert (len(events), len({event["source"]["id"] for event in events})) == (40, 21)


def test_an_exit_flushes_and_is_clean_beside_busy_daemon_threads(broker):
    program = """
def busy():
    while True:
        gateway.decide(hookwire.Envelope("pre_tool_call", "work"), {"args": {}})
[threading.Thread(target=busy, daemon=True).start() for _ in range(4)]
for n in range(200):
    gateway.fire("on_stream_start", "work", {"n": n})
"""
    run(broker, program)
    events = broker.events("work", count=200)
    assert [event["payload"]["n"] for event in events] == list(range(200))


def test_ctrl_c_ends_the_wait_for_a_decision():
    with Broker(GUARD, {"work": ["guard"]}, budget="1h") as broker:
        broker.freeze()
        # A background job starts with SIGINT ignored, and Python then sets no handler.
        program = f"""{PRELUDE}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print(flush=True)
    verdict("x")
except KeyboardInterrupt:
    os._exit(42)
"""
        with (
            subprocess.Popen(
                [sys.executable, "-c", program], env=broker.env, stdout=subprocess.PIPE
            ) as host,
            stopping(host),
        ):
            host.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                host.wait(0.3)
            host.send_signal(signal.SIGINT)
            assert host.wait(PATIENCE) == 42


def test_the_first_call_after_a_long_outage_succeeds():
    with Broker(GUARD, {"work": ["guard"]}, budget="1s") as broker:
        gateway = hookwire.Gateway(broker.home)
        broker.end(signal.SIGKILL)
        for _ in range(5):
            assert gateway.fire("pre_tool_call", "work", {"args": {}}).steps == [
                ("guard", "broker_unreachable")
            ]
        broker.start()
        assert gateway.fire("pre_tool_call", "work", {"args": {}}).steps == [
            ("guard", None)
        ]
        gateway.close()
