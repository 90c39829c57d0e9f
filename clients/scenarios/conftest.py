"""Runs every scenario once for each driver, and ends whatever it started."""

import os
import secrets
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from balancer import Balancer
from drivers import Client, find_drivers
from gateway import Gateway
from queues import Queue
from servers import Port, Server

# No child uses our channels, and gRPC's fork handlers would write into the child's log.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


def pytest_addoption(parser):
    parser.addoption("--work-dir", type=Path, required=True, help="holds LANGUAGE/driver")


def pytest_configure(config):
    work = config.getoption("work_dir")
    if not find_drivers(work):
        raise pytest.UsageError(f"there is no driver in {work}")


def pytest_generate_tests(metafunc):
    if "client" not in metafunc.fixturenames:
        return
    drivers = find_drivers(metafunc.config.getoption("work_dir"))
    metafunc.parametrize("client", drivers.values(), ids=list(drivers), indirect=True)


@pytest.fixture(scope="session")
def server():
    """Shared by the scenarios that do it no harm."""
    with closing(Server()) as server:
        server.start()
        yield server


@pytest.fixture
def queue(server):
    return Queue(server, f"jobs-{secrets.token_hex(4)}")


@pytest.fixture
def client(request, queue):
    client = Client(*request.param, queue)
    yield client
    client.close()


@pytest.fixture
def every_client(pytestconfig, cleanup, queue):
    """For a scenario that runs once, with all the languages together."""
    drivers = find_drivers(pytestconfig.getoption("work_dir")).values()
    return [cleanup.enter_context(closing(Client(*driver, queue))) for driver in drivers]


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(cleanup):
    def start(*flags):
        server = cleanup.enter_context(closing(Server(*flags)))
        cleanup.callback(lambda: server.process and server.process.report())
        server.start()
        return server

    return start


@pytest.fixture
def cluster(cleanup, start_server):
    """Three nodes that have a leader."""
    peers = {id: cleanup.enter_context(closing(Port())).address for id in (1, 2, 3)}
    founders = ",".join(f"{id}={address}" for id, address in peers.items())
    nodes = [
        start_server(f"--node-id={id}", f"--peer-listen={address}", f"--initial-cluster={founders}")
        for id, address in peers.items()
    ]
    for node in nodes:
        node.wait_for_quorum()
    return nodes


@pytest.fixture
def balancer(server):
    with closing(Balancer(server)) as balancer:
        yield balancer


@pytest.fixture
def gateway(server):
    with closing(Gateway(server)) as gateway:
        yield gateway
