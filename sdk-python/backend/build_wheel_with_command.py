"""maturin's build backend, with the `hookwire` command added to the wheel.

maturin builds either an extension or a program. The command stays a native program, and not an entry point into the
extension, so that the broker and each bundled plugin start without an interpreter.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_sdist"]

# maturin adds the folder that is named after the module to the wheel, if it is there.
SCRIPTS = Path("hookwire._native.data/scripts")
Settings = Mapping[str, Any] | None


@contextmanager
def _command(settings: Settings) -> Iterator[None]:
    """Builds it for the same profile and target as maturin is given."""
    if not shutil.which("cargo"):
        raise SystemExit("Building hookwire needs Rust 1.90 or later. Install it from https://rustup.rs.")
    given = maturin.get_maturin_pep517_args(settings)
    options = dict(pairwise(given))
    target = ["--target", options["--target"]] if "--target" in options else []
    build = ["cargo", "build", "--package", "hookwire", "--profile", options.get("--profile", "release"), *target]
    messages = subprocess.check_output([*build, "--message-format", "json-render-diagnostics"]).splitlines()
    program = next(path for line in messages if (path := json.loads(line).get("executable")))
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    shutil.copy(program, SCRIPTS)
    try:
        yield
    finally:
        shutil.rmtree(SCRIPTS.parent)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    with _command(config_settings):
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with _command(config_settings):
        return maturin.build_editable(wheel_directory, config_settings, metadata_directory)
