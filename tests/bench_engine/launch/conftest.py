import pytest

from tests.launches import Neighbours


@pytest.fixture(autouse=True)
def neighbours(sandbox):
    made = Neighbours(sandbox)
    yield made
    made.close()
