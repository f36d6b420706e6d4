"""The Python plugin API and gateway client, held to the conformance kit."""

import subprocess
import sys

import pytest

from rig import HOOKWIRE, ROOT


@pytest.mark.parametrize(
    ("suite", "program"),
    [("sdk", "scripted_plugin.py"), ("gateway", "scripted_gateway.py")],
)
def test_every_case_passes(suite, program):
    command = [sys.executable, ROOT / "conformance" / "examples" / program]
    options = ["--suite", suite, "--patience", "30s", "--start-within", "60s"]
    ran = subprocess.run(
        [HOOKWIRE, "conformance", *options, "--", *command],
        capture_output=True,
        text=True,
    )
    printed = ran.stdout + ran.stderr
    assert ran.returncode == 0, printed
    assert ran.stdout.endswith("0 failed, 0 skipped.\n"), printed
