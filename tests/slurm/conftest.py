import pytest


@pytest.fixture(params=["direct", "ssh"])
def site(request, make_site):
    return make_site(request.param)


@pytest.fixture
def direct(make_site):
    return make_site("direct")


@pytest.fixture
def remote(make_site):
    return make_site("ssh")
