"""Prints the median microseconds for which one hook holds Hermes's thread.

The hook goes through Hermes's own dispatcher. The arguments are the mode, and the
number of seconds to measure for.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

from agent import shell_hooks
from hermes_cli import plugins

# This shell hook makes the same veto as the policy's rule.
SCRIPT = """case $(cat) in *--force*)
echo '{"action": "block", "message": "No forced pushes."}';; esac"""
# The presets' cost follows a command's structure, and not its size. This one has three
# programs, one of them guarded, and a path to look up.
EVERYDAY_COMMAND = "git status --short && grep -rn TODO src | head -n 20"
IDS = {
    "session_id": "20261225_090403_9ea0ab",
    "turn_id": "20261225_090403_9ea0ab:6f1c2a9e:1b2c",
    "tool_call_id": "c1",
}
# Every other mode measures `pre_tool_call`.
HOOK_OF_MODE = {"Observed": "post_tool_call", "Unwanted": "transform_tool_result"}
# The client's buffer takes this many events, so none is dropped instead of sent.
MAX_SAMPLES = 10_000


def install_guard(mode: str) -> None:
    """Loads a shell hook into Hermes in the mode "Shell", and otherwise the bridge."""
    home = Path(os.environ["HERMES_HOME"])
    home.mkdir(exist_ok=True)
    enabled = [] if mode == "Shell" else ["hookwire"]
    (home / "config.yaml").write_text(json.dumps({"plugins": {"enabled": enabled}}))
    plugins.discover_plugins()
    if mode == "Shell":
        (home / "guard.sh").write_text(SCRIPT)
        hooks = {"pre_tool_call": [{"command": f"sh {home}/guard.sh"}]}
        shell_hooks.register_from_config({"hooks": hooks}, accept_hooks=True)


def fire(hook: str, command: str) -> Any:
    return plugins.invoke_hook(
        hook, tool_name="terminal", args={"command": command}, **IDS
    )


def measure(hook: str, command: str, seconds: float) -> list[float]:
    """Returns the duration of each call, in seconds."""
    samples: list[float] = []
    end = time.monotonic() + seconds
    while time.monotonic() < end and len(samples) < MAX_SAMPLES:
        started = time.perf_counter()
        assert not fire(hook, command)
        samples.append(time.perf_counter() - started)
    return samples


def main() -> None:
    mode = sys.argv[1]
    seconds = float(sys.argv[2])
    install_guard(mode)
    # A guard that is not in force would look very fast.
    [directive] = fire("pre_tool_call", "git push --force")
    assert directive["message"].startswith("No forced pushes.")

    command = EVERYDAY_COMMAND if mode == "Presets" else "x" * 1009
    samples = measure(HOOK_OF_MODE.get(mode, "pre_tool_call"), command, seconds)
    warm_up = len(samples) // 5
    print(statistics.median(samples[warm_up:]) * 1e6)


if __name__ == "__main__":
    main()
