"""Real processes for the tests: a broker, Hermes, and the loopback servers that Hermes talks to."""

import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TOOLS = Path(os.environ.get("HOOKWIRE_TEST_TOOLS", ROOT / ".tools"))
HOOKWIRE = Path(os.environ.get("HOOKWIRE_TEST_BINARY", TOOLS / "hookwire" / "bin" / "hookwire"))
PATIENCE = 120


def until(condition, what="it happens"):
    """Waits for `condition` to give something true, and returns that."""
    started = time.monotonic()
    while not (result := condition()):
        assert time.monotonic() - started < PATIENCE, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result
