"""Runs commands as a reader would type them."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile

from rig import HOOKWIRE, ROOT

EXAMPLES = ROOT / "examples"
COLD_BUILD_SECONDS = 900
UNREADABLE = [None, "text", {}, {"command": ["ls"], "path": 7}]


def blocks(page):
    """Returns the text of each `sh` code block in a Markdown page."""
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(script, folder, **variables):
    """Runs a script, and returns what it printed.

    Each command must succeed. Whatever the script leaves running is killed.
    """
    env = {**os.environ, "PATH": f"{HOOKWIRE.parent}:{os.environ['PATH']}", **variables}
    env.pop("CARGO_TARGET_DIR", None)
    # A pipe would stay open for as long as a background job lives.
    with tempfile.TemporaryFile("w+") as output:
        bash = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            bash.wait(COLD_BUILD_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
    assert bash.returncode == 0, f"{script}\n{printed}"
    return printed


def passed_the_kit(printed):
    return re.search(r"^[1-9]\d* passed, 0 failed", printed, re.MULTILINE)


def decide(broker, tool, args):
    decision = broker.emit("pre_tool_call", "default", tool_name=tool, args=args)
    return decision["verdict"], decision["cause"], decision["message"]


def assert_refuses_what_it_cannot_read(broker, name, tool):
    for args in UNREADABLE:
        assert decide(broker, tool, args)[:2] == ("block", "failure"), args
    plugin = broker.plugin("default", name)
    assert (plugin["state"], plugin["restarts"]) == ("ready", 0)
