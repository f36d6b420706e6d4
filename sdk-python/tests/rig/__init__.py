"""Real processes for the tests: a broker, Hermes, and the servers that Hermes talks to.

Start with `broker.Broker` and `hermes.Hermes`. Every server listens on loopback or on a
Unix socket. The tests under deploy/ and examples/ use this package too.
"""

import contextlib
import itertools
import os
import socket
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# The folder in which `scripts/test` makes its Python environments.
TOOLS = Path(os.environ.get("HOOKWIRE_TEST_TOOLS", ROOT / ".tools"))
HOOKWIRE = Path(
    os.environ.get("HOOKWIRE_TEST_BINARY", TOOLS / "hookwire" / "bin" / "hookwire")
)
# How many seconds a test waits for anything. Only a test that fails waits this long.
PATIENCE = 120


def _first_port():
    """Returns the start of this process's ports, below those that the system assigns.

    Each pytest worker gets a range of its own, and so do test runs side by side.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    return 20_000 + os.getpid() % 60 * 200 + worker * 100


_ports = itertools.count(_first_port())


def free_port():
    """Returns a port for a server that is slow to start.

    A port that the system chose could be given to another process in the meantime.
    """
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, what="it happens"):
    """Waits for `condition` to return a true value, and returns that value."""
    started = time.monotonic()
    while True:
        result = condition()
        if result:
            return result
        assert time.monotonic() - started < PATIENCE, f"gave up waiting until {what}"
        time.sleep(0.02)


def open_url(request, timeout=PATIENCE):
    """Opens a loopback URL directly, whatever proxy the environment names."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(request, timeout=timeout)
