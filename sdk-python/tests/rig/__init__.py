"""Real processes for the tests: a broker, Hermes, and the loopback servers that Hermes talks to."""

import contextlib
import itertools
import os
import socket
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TOOLS = Path(os.environ.get("HOOKWIRE_TEST_TOOLS", ROOT / ".tools"))
HOOKWIRE = Path(os.environ.get("HOOKWIRE_TEST_BINARY", TOOLS / "hookwire" / "bin" / "hookwire"))
PATIENCE = 120


# Below the range from which the system hands out ports, and apart for each worker and for runs side by side.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ports = itertools.count(20_000 + os.getpid() % 60 * 200 + _worker * 100)


def free_port():
    """A port for a server that is slow to start. One that the system chose could be given to another meanwhile."""
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, what="it happens"):
    """Waits for `condition` to give something true, and returns that."""
    started = time.monotonic()
    while not (result := condition()):
        assert time.monotonic() - started < PATIENCE, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result
