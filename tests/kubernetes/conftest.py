import pytest

from tests.kubernetes.cluster import Namespace
from tests.kubernetes.controllers import Controllers
from tests.kubernetes.proxy import Proxy
from tests.kubernetes.registry import Registry


@pytest.fixture
def namespace(sandbox):
    made = Namespace(sandbox)
    yield made
    made.close()


@pytest.fixture
def controllers(namespace):
    running = Controllers(namespace)
    running.add_queue("main")
    yield running
    running.close()


@pytest.fixture
def proxy(namespace):
    """The project reaches the cluster through it. The test itself does not."""
    relay = Proxy(namespace.kubeconfig)
    namespace.kubeconfig = namespace.sandbox.write("kubeconfig", relay.kubeconfig())
    namespace.configure()
    yield relay
    relay.close()


@pytest.fixture
def registry(tmp_path):
    server = Registry(tmp_path)
    yield server
    server.close()
