"""The connection on which Python's threads write and read their own calls."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hookwire
from rig import until
from rig.broker import Broker

RULE = {"when": 'args.command == "forbidden"', "block": "No."}
GUARD = {
    "builtin": "policy",
    "config": {"rules": [RULE]},
    "hooks": {"pre_tool_call": {"role": "veto", "deadline": "20s"}},
}
ANSWERED = [("guard", None)]


def guarded(**config):
    return Broker({"guard": GUARD}, {"work": ["guard"]}, **config)


def fire(gateway, command="ls"):
    return gateway.fire("pre_tool_call", "work", {"args": {"command": command}})


def threads():
    """Returns the folder in /proc of each native thread of a gateway, with its name."""
    names = {}
    for folder in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names[folder] = (folder / "comm").read_text().strip()
    return {folder: name for folder, name in names.items() if "hookwire" in name}


def sockets():
    links = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.add(os.readlink(descriptor))
    return {link for link in links if link.startswith("socket:")}


class Caller:
    """A gateway, with the threads that it has started."""

    def __init__(self, broker):
        others = threads()
        self.gateway = hookwire.Gateway(broker.home)
        until(lambda: len(threads().items() - others.items()) >= 2)
        self.threads = dict(threads().items() - others.items())

    def background_wakeups(self):
        total = 0
        for folder, name in self.threads.items():
            if name == "hookwire":
                status = (folder / "status").read_text().split()
                total += int(status[status.index("voluntary_ctxt_switches:") + 1])
        return total

    def until_direct(self):
        """Makes calls until a hundred of them leave the background thread asleep."""

        def is_direct():
            before = self.background_wakeups()
            assert all(fire(self.gateway).steps == ANSWERED for _ in range(100))
            return self.background_wakeups() - before < 10

        until(is_direct, "calls stop waking the background thread")


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(broker):
            caller = Caller(broker)
            stack.callback(caller.gateway.close, 0)
            caller.until_direct()
            return caller

        yield connect


def test_each_of_many_threads_gets_its_own_answer(connect):
    with guarded() as broker, ThreadPoolExecutor(8) as pool:
        gateway = connect(broker).gateway
        commands = ["ls", "forbidden", "pwd"] * 700
        decisions = pool.map(lambda command: fire(gateway, command), commands)
        verdicts = [(decision.verdict, decision.steps) for decision in decisions]
        expected = [("allow", ANSWERED), ("block", ANSWERED), ("allow", ANSWERED)]
        assert verdicts == expected * 700


def test_the_connection_answers_pings_between_calls(connect):
    with guarded(limits={"unresponsive": "3s"}) as broker:
        caller = connect(broker)
        before = sockets()
        time.sleep(4)
        caller.until_direct()
        assert sockets() <= before


def test_idle_connections_are_closed_and_opened_again(connect):
    with guarded() as broker:
        caller = connect(broker)
        # A call of this size takes a connection of its own too.
        assert fire(caller.gateway, "x" * 300_000).steps == ANSWERED
        busy = sockets()
        time.sleep(30)
        until(lambda: len(busy - sockets()) == 2, "both connections are closed")
        caller.until_direct()


def test_a_frozen_broker_blocks_a_call_and_is_used_again_once_it_runs(connect):
    with guarded(budget="2s") as broker:
        caller = connect(broker)
        broker.freeze()
        decision = fire(caller.gateway)
        assert decision.verdict == "block"
        assert decision.steps == [("guard", "broker_timeout")]
        broker.process.send_signal(signal.SIGCONT)
        until(lambda: caller.gateway.is_live)
        caller.until_direct()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_call_fails_after_a_restart_of_the_broker(connect, ending):
    with guarded() as broker:
        caller = connect(broker)
        broker.end(ending)
        broker.start()
        caller.until_direct()


def test_a_closed_gateway_leaves_no_thread_and_no_socket(connect):
    with guarded() as broker:
        before = sockets()
        caller = connect(broker)
        caller.gateway.close()
        until(lambda: not caller.threads.keys() & threads().keys(), "its threads end")
        until(lambda: sockets() <= before, "its sockets are closed")
