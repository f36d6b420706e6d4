"""Passes generated code through its language's formatter."""

import subprocess

from codegen.catalogue import ROOT

TOOLS = ROOT / ".tools"


def formatted(code: str, *formatter: str) -> str:
    """Returns what the command `formatter` prints when it reads `code`."""
    return subprocess.check_output(formatter, input=code, text=True, cwd=ROOT)
