import pytest

from tests.support.captures import Walk


@pytest.fixture(scope="package")
def walk(tmp_path_factory):
    return Walk.simulated(tmp_path_factory.mktemp("walk"))
