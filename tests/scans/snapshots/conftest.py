import pytest

from keywatch.access.accounts import add_user
from keywatch.access.models import Role
from lab.keyspaces import collection, load
from tests.scans.rdb.files import saved


@pytest.fixture(autouse=True)
def uploads(settings, tmp_path):
    settings.KEYWATCH_UPLOAD_DIR = settings.FILE_UPLOAD_TEMP_DIR = str(tmp_path / "uploads")
    (tmp_path / "uploads").mkdir()
    return tmp_path / "uploads"


@pytest.fixture
def dump(server):
    """The bytes of a snapshot with one big key."""
    load(server, [*collection("hash", "cart:1", 6000), ["SET", "small", "v"]])
    return saved(server).read_bytes()


@pytest.fixture
def instance(register, server):
    return register(server)


@pytest.fixture
def site_admin(db):
    return add_user("root", Role.ADMIN)
