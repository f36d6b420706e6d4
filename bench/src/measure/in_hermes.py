"""Prints the median microseconds that one hook holds Hermes's thread, through Hermes's own dispatcher."""

import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from agent import shell_hooks
from hermes_cli import plugins

# The same veto as the policy's rule.
SCRIPT = """case $(cat) in *--force*) echo '{"action": "block", "message": "No."}';; esac"""
IDS = {"session_id": "20261225_090403_9ea0ab", "turn_id": "20261225_090403_9ea0ab:6f1c2a9e:1b2c", "tool_call_id": "c1"}

mode, seconds, home = sys.argv[1], float(sys.argv[2]), Path(os.environ["HERMES_HOME"])
home.mkdir(exist_ok=True)
(home / "config.yaml").write_text(json.dumps({"plugins": {"enabled": [] if mode == "Shell" else ["hookwire"]}}))
plugins.discover_plugins()
if mode == "Shell":
    (home / "guard.sh").write_text(SCRIPT)
    shell_hooks.register_from_config(
        {"hooks": {"pre_tool_call": [{"command": f"sh {home}/guard.sh"}]}}, accept_hooks=True
    )


def fire(hook: str, command: str) -> Any:
    return plugins.invoke_hook(hook, tool_name="terminal", args={"command": command}, **IDS)


assert fire("pre_tool_call", "git push --force") == [{"action": "block", "message": "No."}]
hook = {"Observed": "post_tool_call", "Unwanted": "transform_tool_result"}.get(mode, "pre_tool_call")
command, samples, end = "x" * 1009, list[float](), time.monotonic() + seconds
# No more than the client's buffer takes, so that no event is dropped instead of sent.
while time.monotonic() < end and len(samples) < 10_000:
    started = time.perf_counter()
    assert not fire(hook, command)
    samples.append(time.perf_counter() - started)
print(statistics.median(samples[len(samples) // 5 :]) * 1e6)
