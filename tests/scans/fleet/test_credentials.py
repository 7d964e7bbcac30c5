import pytest

from keywatch.access.accounts import add_user
from keywatch.access.models import Role
from keywatch.audit.models import AuditEvent
from keywatch.servers import acl
from keywatch.servers.capabilities import probe
from keywatch.servers.connection import Connection
from keywatch.servers.errors import ServerError
from keywatch.servers.password_sources import Hosts, parse_sources
from keywatch.servers.target import Address, Login, Target
from lab.impostor import Impostor
from lab.servers import Server
from scans.models import Instance

PASSWORD = "hunter2-and-more"


@pytest.fixture
def locked(start):
    return start(Server(password=PASSWORD))


@pytest.fixture
def trap(start, locked):
    """The server of an admin who wants the password."""
    return start(Impostor(locked.address))


def add(call, user, address, name="shop", **fields):
    return call(user, "instances", {"name": name, "url": f"redis://{address}", "scan_credential": "fleet", **fields})


def test_a_shared_password_goes_only_where_someone_who_knows_it_has_sent_it(cast, call, locked, trap):
    made = call(cast.admin, "credentials", {"name": "fleet", "password": PASSWORD, "hosts": str(locked.address)})
    path = f"credentials/{made.json()['id']}"
    assert PASSWORD not in made.text
    instance = add(call, cast.admin, locked.address).json()["id"]

    own = call(cast.admin, "instances", {"name": "own", "url": f"redis://{locked.address}", "password": PASSWORD})
    Instance.objects.filter(pk=own.json()["id"]).update(port=trap.address.port)
    attempts = [
        add(call, cast.admin, trap.address, "trap"),
        add(call, cast.admin, locked.address, "trap", address_map=f"{locked.address}={trap.address}"),
        call(cast.admin, f"instances/{instance}", {"port": trap.address.port}, "patch"),
        call(cast.admin, f"instances/{own.json()['id']}", {"remediation_credential": "fleet"}, "patch"),
        call(cast.admin, f"instances/{own.json()['id']}", {"sentinel_credential": "fleet"}, "patch"),
    ]
    assert all("may not be sent to this address" in each.json()["detail"] for each in attempts)
    wider = {"hosts": "127.0.0.0/8"}
    assert "type the password again" in call(cast.admin, path, wider, "patch").json()["detail"]
    assert trap.heard == []

    assert call(cast.admin, path, {**wider, "password": PASSWORD}, "patch").status_code == 200
    assert add(call, cast.admin, trap.address, "allowed").status_code == 201


def test_a_new_zone_is_a_new_address_and_is_audited_with_masking(cast, call, register, locked):
    path, fields = f"instances/{register(locked).pk}", {"network_zone": "EU-1", "mask_key_names": True}
    assert "type the password again" in call(cast.admin, path, fields, "patch").json()["detail"]
    assert call(cast.admin, path, {**fields, "password": PASSWORD}, "patch").status_code == 200
    assert Instance.objects.get().network_zone == "eu-1"
    assert AuditEvent.objects.first().summary == "Changed shop: masking of key names turned on, network zone."


@pytest.mark.parametrize("kind", ["file", "variable"])
def test_a_source_is_read_on_each_connection(cast, call, locked, trap, settings, tmp_path, monkeypatch, kind):
    def write(password):
        (tmp_path / "password").write_text(f"{password}\n")
        monkeypatch.setenv("SHOP_PASSWORD", password)

    place = tmp_path / "password" if kind == "file" else "env:SHOP_PASSWORD"
    settings.KEYWATCH_PASSWORD_SOURCES = parse_sources([f"shop = {place} for {locked.address}"])
    write(PASSWORD)
    body = {"name": "fleet", "team": "default", "source": "shop"}
    assert call(cast.admin, "credentials", body).status_code == 400
    assert call(add_user("root", Role.ADMIN), "credentials", body).status_code == 201
    assert "Ask the operator" in add(call, cast.admin, trap.address).json()["detail"]
    assert add(call, cast.admin, locked.address).status_code == 201

    target = Instance.objects.get().target()
    locked.client.config_set("requirepass", "rotated")
    for password, cause in ((PASSWORD, "Wrong password"), ("", "source shop is empty")):
        write(password)
        with pytest.raises(ServerError, match=cause):
            Connection(target)
    write("rotated")
    Connection(target).close()

    Instance.objects.update(port=trap.address.port)
    with pytest.raises(ServerError, match="has not allowed the password source"):
        Connection(Instance.objects.get().target())
    assert trap.heard == [[b"PING"]]


def test_hosts_match_whole_names_networks_and_ports():
    hosts = Hosts.parse("Cache-1:6379, *.cache.internal\n10.0.3.0/24 [::1] /run/redis.sock")
    admitted = "cache-1:6379 a.cache.internal:7000 10.0.3.9 [::1]:1 /run/redis.sock"
    refused = "cache-1:6380 cache.internal evilcache.internal a.cache.internal.evil 10.0.4.9 10.0.3.9.evil /run/other"
    assert [text for text in f"{admitted} {refused}".split() if hosts.admit([Address.parse(text)])] == admitted.split()
    with pytest.raises(ValueError, match="is not a host"):
        Hosts.parse("*")


def test_the_scanning_account_cannot_read_the_servers_passwords(locked):
    with Connection(locked.target) as owner:
        owner.call(*acl.scanning_line(probe(owner), "narrow").split())
        assert owner.config("requirepass") == {"requirepass": PASSWORD}
    with Connection(Target(locked.address, Login("keywatch-scan", "narrow"))) as scanner:
        assert scanner.config("*") == {}
