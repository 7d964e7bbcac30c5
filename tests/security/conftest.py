import pytest

from lab.servers import Server
from tests.remediation.desk import desk, redis  # noqa: F401
from tests.security.world import closed_door, populate


@pytest.fixture
def team(db, start, call, work, settings, tmp_path):
    """`team(marker)` makes one, with a server of its own."""
    settings.KEYWATCH_RDB_SOURCES = {"dumps": str(tmp_path)}
    return lambda marker: populate(marker, start(Server()), start(closed_door()), call, work)
