import blocking
import pytest
from servers import ScriptedServer, Server

import fourfold


@pytest.fixture(params=[fourfold, blocking], ids=["sync", "asyncio"])
def api(request):
    return request.param


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    shared = Server(tmp_path_factory.mktemp("data"))
    yield shared
    shared.kill()


@pytest.fixture
def own_server(request, tmp_path_factory):
    def start(*flags):
        started = Server(tmp_path_factory.mktemp("data"), *flags)
        request.addfinalizer(started.kill)
        return started

    return start


@pytest.fixture
def scripted(request):
    def start(service, method, answer=lambda *_: None):
        started = ScriptedServer(service, method, answer)
        request.addfinalizer(started.kill)
        return started

    return start


@pytest.fixture
def client(api, server):
    with api.Client(server.address) as connected:
        yield connected


@pytest.fixture
def key(request):
    return request.node.name
