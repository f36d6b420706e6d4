"""What every SDK does as a remote plugin, shown with its scripted plugin and a broker.

The conformance kit covers the rest, and each SDK's own tests run that.
"""

import contextlib
import functools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from steps import shell

from rig import PATIENCE, ROOT, TOOLS, free_port, until
from rig.broker import Broker

TOKEN = "a-token-of-some-length"
HOOKS = {"pre_tool_call": {"role": "veto", "deadline": "25s"}, "*": "observe"}


@functools.cache
def scripted(language):
    """Returns the command line of an SDK's scripted plugin."""
    if language == "go":
        shell(f"go -C sdk-go build -o {TOOLS}/scripted-go ./internal/scripted", ROOT)
    return {
        "go": [TOOLS / "scripted-go"],
        "python": [sys.executable, ROOT / "conformance/examples/scripted_plugin.py"],
        # `cargo test` and `scripts/sdk-typescript test` have built these two.
        "rust": [ROOT / "target/debug/examples/scripted_plugin"],
        "typescript": [
            shell("which node", ROOT).strip(),
            ROOT / "sdk-typescript/build/scripted-plugin.js",
        ],
    }[language]


@contextlib.contextmanager
def replica(language, variables):
    with subprocess.Popen(scripted(language), env=variables) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("who_dials", ["plugin", "broker"])
@pytest.mark.parametrize(
    "language",
    [
        "rust",
        "python",
        pytest.param("typescript", marks=pytest.mark.node),
        pytest.param("go", marks=pytest.mark.go),
    ],
)
def test_a_replica_on_mutual_tls_reconnects_and_answers_its_calls_before_it_stops(
    language, who_dials, tmp_path
):
    shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        " -keyout key -out cert -subj /CN=both -addext subjectAltName=DNS:both.test"
        " -addext basicConstraints=critical,CA:FALSE",
        tmp_path,
    )
    cert, key = str(tmp_path / "cert"), str(tmp_path / "key")
    address = f"127.0.0.1:{free_port()}"
    variables = {
        "HOOKWIRE_TOKEN": TOKEN,
        "HOOKWIRE_TLS_CA": cert,
        "HOOKWIRE_TLS_CERT": cert,
        "HOOKWIRE_TLS_KEY": key,
        "HOOKWIRE_TLS_SERVER_NAME": "both.test",
    }
    plugin, listen = {"token": TOKEN, "hooks": HOOKS, "config": {"word": "w"}}, {}
    if who_dials == "plugin":
        tls = {"cert": cert, "key": key, "client_ca": cert}
        listen = {"plugin": {"address": address, "tls": tls}}
        variables["HOOKWIRE_ADDRESS"] = f"https://{address}"
    else:
        tls = {"cert": cert, "key": key, "ca": cert, "server_name": "both.test"}
        plugin |= {"address": f"https://{address}", "tls": tls}
        variables["HOOKWIRE_LISTEN"] = address
    plugin["provides"] = ["commands"]

    with (
        replica(language, variables) as process,
        Broker(
            {"p": plugin}, {"work": ["p"]}, all_start=False, listen=listen
        ) as broker,
        ThreadPoolExecutor() as pool,
    ):

        def call(**script):
            return broker.emit("pre_tool_call", "work", args={}, script=script)

        for restarts in [True, False]:
            until(lambda: broker.plugin("work", "p")["state"] == "ready")
            assert call(tell="config")["message"] == "w"
            if restarts:
                broker.end(signal.SIGTERM)
                broker.start()

        # The plugin stands still, so that it holds the call when the signal comes.
        process.send_signal(signal.SIGSTOP)
        sent = bytes_unread(address)
        held = pool.submit(call, sleep_ms=500, block="Answered.", padding="x" * 20_000)
        until(lambda: bytes_unread(address) > sent + 20_000)
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
        assert held.result()["message"] == "Answered."
        assert process.wait(PATIENCE) == 0


def bytes_unread(address):
    """Returns how many bytes wait in the sockets of the connections to `address`."""
    port = address.rpartition(":")[2]
    sockets = shell(f"ss -Htn 'sport = {port} or dport = {port}'", ROOT)
    return sum(int(line.split()[1]) for line in sockets.splitlines())
