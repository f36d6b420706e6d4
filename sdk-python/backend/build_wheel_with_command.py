"""A build backend that wraps maturin's, and adds the `hookwire` command to the wheel.

maturin builds either an extension module or a program, and the wheel needs both. The
command stays a native program, rather than an entry point into the extension, so that
the broker and the bundled plugins start without an interpreter.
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

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
]

# maturin adds the folder `MODULE.data` to the wheel if it exists, and installers put
# the files in its `scripts` on the PATH.
DATA_FOLDER = Path("hookwire._native.data")
SCRIPTS_FOLDER = DATA_FOLDER / "scripts"

ConfigSettings = Mapping[str, Any] | None


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _staged_command(config_settings):
        return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    with _staged_command(config_settings):
        return maturin.build_editable(
            wheel_directory, config_settings, metadata_directory
        )


@contextmanager
def _staged_command(config_settings: ConfigSettings) -> Iterator[None]:
    """Builds the command, and keeps it where maturin finds it until the block ends."""
    executable = _build_command(config_settings)
    SCRIPTS_FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.copy(executable, SCRIPTS_FOLDER)
    try:
        yield
    finally:
        shutil.rmtree(DATA_FOLDER)


def _build_command(config_settings: ConfigSettings) -> str:
    """Builds the command for maturin's profile and target, and returns its path."""
    if not shutil.which("cargo"):
        raise SystemExit(
            "Building hookwire needs Rust 1.90 or later. "
            "Install it from https://rustup.rs."
        )

    # Mapping each argument to the next one gives every option's value.
    options = dict(pairwise(maturin.get_maturin_pep517_args(config_settings)))
    cargo = ["cargo", "build", "--package", "hookwire"]
    cargo += ["--profile", options.get("--profile", "release")]
    if "--target" in options:
        cargo += ["--target", options["--target"]]
    cargo += ["--message-format", "json-render-diagnostics"]

    # The path depends on Cargo's configuration, so it is read from Cargo's messages.
    for line in subprocess.check_output(cargo).splitlines():
        executable: str | None = json.loads(line).get("executable")
        if executable:
            return executable
    raise SystemExit("Cargo did not report where it built the hookwire command.")
