import pytest

from rig.hermes import versions
from rig.model import Model


@pytest.fixture(scope="session")
def model():
    with Model() as server:
        yield server
        server.shutdown()


@pytest.fixture(params=versions("0.19.0-alone", "0.22.2"))
def version(request):
    """Each Hermes that gets the whole set of tests. Nothing of hookwire's is installed in them."""
    return request.param
