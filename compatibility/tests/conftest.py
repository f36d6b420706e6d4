"""Runs each test once for every release, against the build in HOOKWIRE_BUILD."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from rig.home import Home, temporary_home

COMPATIBILITY = Path(__file__).parent.parent
RELEASES = sorted(stored.parent for stored in COMPATIBILITY.glob("*/stored"))
# With no parameter, pytest would skip every test and report success.
assert RELEASES, f"{COMPATIBILITY} holds no release"


@pytest.fixture(
    scope="session", params=RELEASES, ids=[folder.name for folder in RELEASES]
)
def release(request: pytest.FixtureRequest) -> Path:
    """The folder with one release's fixtures."""
    return Path(request.param)


@pytest.fixture(scope="session")
def build() -> Path:
    """The folder with today's `hookwire` and `examples/scripted_gateway`."""
    default = COMPATIBILITY.parent / "target" / "debug"
    return Path(os.environ.get("HOOKWIRE_BUILD", default)).resolve()


@pytest.fixture
def home(build: Path) -> Iterator[Home]:
    with temporary_home(build) as home:
        yield home
