import pytest

from rig.model import Model


@pytest.fixture(scope="session")
def model():
    with Model() as server:
        yield server
        server.shutdown()
