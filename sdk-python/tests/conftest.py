"""The fixtures that many tests share."""

import pytest

from rig.backends import Langfuse
from rig.hermes import versions
from rig.model import Model


@pytest.fixture(scope="session")
def model():
    with Model() as server:
        yield server
        server.shutdown()


@pytest.fixture
def langfuse():
    with Langfuse() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=versions("0.19.0-alone", "0.22.2"))
def version(request):
    """Each Hermes that gets every test. Neither has hookwire in its environment."""
    return request.param
