import pytest

from keywatch_client import Keywatch
from lab.servers import Cluster


@pytest.fixture
def keywatch():
    made = Keywatch(poll_seconds=0.05)
    yield made
    made.close()


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    for node in shared_cluster.servers:
        node.client.flushall()
        node.client.config_resetstat()
    return shared_cluster


def calls(server, command="get"):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)
