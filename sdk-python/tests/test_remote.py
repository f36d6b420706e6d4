"""One Python plugin, unchanged, both dialling in and as a server that is dialled."""

import os
import subprocess
from contextlib import contextmanager

from rig import until
from rig.broker import SIDECAR, Broker, scripted

TOKEN = "0123456789abcdef"
GUARD = {
    key: value
    for key, value in scripted({"pre_tool_call": "veto"}, block="rm").items()
    if key != "command"
}


@contextmanager
def sidecar(folder, **variables):
    env = {**os.environ, "HOOKWIRE_TOKEN": TOKEN, **variables}
    with subprocess.Popen(
        SIDECAR, env=env, cwd=folder, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


def messages(broker):
    until(lambda: broker.plugin("work", "guard")["state"] == "ready")
    calls = [
        broker.emit(
            "pre_tool_call", "work", tool_name="terminal", args={"command": command}
        )
        for command in ("ls", "rm")
    ]
    return [call["message"] for call in calls]


def test_a_plugin_dials_in(tmp_path):
    with (
        Broker({"guard": {**GUARD, "token": TOKEN}}, {"work": ["guard"]}) as broker,
        sidecar(tmp_path, HOOKWIRE_ADDRESS=f"unix://{broker.home}/run/plugin.sock"),
    ):
        assert messages(broker) == [None, "Not in work."]


def test_a_plugin_is_dialled(tmp_path):
    with sidecar(tmp_path, HOOKWIRE_LISTEN="127.0.0.1:0") as server:
        address = server.stderr.readline().split()[-1]
        plugins = {"guard": {**GUARD, "token": TOKEN, "address": address}}
        profiles = {"work": ["guard"]}
        with Broker(plugins, profiles) as broker:
            assert messages(broker) == [None, "Not in work."]
