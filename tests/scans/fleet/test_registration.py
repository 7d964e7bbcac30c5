import http.server
import threading

import pytest
from django.core import serializers

from keywatch.access.models import Team
from keywatch.audit.models import AuditEvent
from keywatch.own_broker import is_own_broker
from lab.certificates import tls_config, write_certificates
from lab.processes import free_port
from lab.servers import Replicated, Server
from scans.models import Credential, Environment, Instance

PASSWORD = "hunter2-hunter2"


@pytest.fixture
def locked(start):
    return start(Server(password=PASSWORD))


def page_fields(**fields):
    inline = {"rules-TOTAL_FORMS": 0, "rules-INITIAL_FORMS": 0}
    return {
        "name": "shop",
        "team": Team.named().pk,
        "environment": Environment.default().pk,
        "verify_tls": "on",
        **inline,
        **fields,
    }


def test_a_password_is_stored_encrypted_and_never_comes_back(cast, call, browse, locked, caplog):
    created = call(cast.admin, "instances", {"name": "shop", "url": locked.url})
    assert (created.status_code, created.json()["allow_remediation"]) == (201, False)
    instance, admin = Instance.objects.get(), browse(cast.admin)
    assert instance.target().login.password == PASSWORD
    pages = ("", f"{instance.pk}/", f"{instance.pk}/change/", f"{instance.pk}/connection/")
    seen = [created.text, call(cast.admin, "instances").text, caplog.text, str(Credential.objects.get().sealed)]
    seen += [admin.get(f"/admin/scans/instance/{page}").text for page in pages]
    seen += [serializers.serialize("json", [instance, *AuditEvent.objects.all()])]
    for wrong in ({"url": locked.url}, {"host": locked.url}, {"host": "127.0.0.1", "password": PASSWORD}):
        seen.append(admin.post("/admin/scans/instance/add/", page_fields(name="", **wrong)).text)
    assert all(PASSWORD not in text for text in seen)


def test_a_server_can_be_given_by_fields_on_the_page(cast, browse, locked):
    fields = page_fields(
        host=" 127.0.0.1 ", port=locked.port, password=PASSWORD, memory_bytes="10mb", collection_length="1,000"
    )
    response = browse(cast.admin).post("/admin/scans/instance/add/", fields)
    instance = Instance.objects.get()
    assert response.url == instance.get_absolute_url()
    assert (instance.memory_bytes, instance.collection_length, instance.survey["kind"]) == (
        10 * 1024**2,
        1000,
        "standalone",
    )


def test_a_failed_connection_names_its_cause(cast, call, locked, start, tmp_path):
    write_certificates(tmp_path)
    tls_port = free_port()
    plain = start(Server(*tls_config(tmp_path, tls_port, needs_client_certificate=False)))
    web = start(http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler))
    threading.Thread(target=web.serve_forever, daemon=True).start()
    causes = {
        f"redis://127.0.0.1:{free_port()}": "refused the connection",
        f"redis://{locked.address}": "needs a password",
        f"redis://:wrong@{locked.address}": "Wrong password",
        f"redis://:unneeded@{plain.address}": "has no password set",
        f"redis://127.0.0.1:{tls_port}": "needs TLS",
        f"rediss://127.0.0.1:{tls_port}": "is not trusted",
        f"redis://127.0.0.1:{web.server_port}": "is not Redis",
        f"{plain.url}/99": "has no database 99",
    }
    for url, cause in causes.items():
        response = call(cast.admin, "instances", {"name": "shop", "url": url})
        assert response.status_code == 400
        assert cause in response.json()["detail"]
    web.shutdown()
    assert not (Instance.objects.exists() or Credential.objects.exists())


def test_a_client_certificate_comes_from_a_named_credential(cast, call, browse, start, tmp_path):
    write_certificates(tmp_path)
    port = free_port()
    start(Server(*tls_config(tmp_path, port, needs_client_certificate=True)))
    ca, certificate, key = ((tmp_path / name).read_text() for name in ("ca.crt", "client.crt", "client.key"))
    fields = {"name": "mtls", "team": Team.named().pk, "certificate": certificate, "private_key": key}
    fields["hosts"] = f"127.0.0.1:{port}"
    assert browse(cast.admin).post("/admin/scans/credential/add/", fields).status_code == 302
    body = {"name": "shop", "url": f"rediss://127.0.0.1:{port}", "ca_certificate": ca, "scan_credential": "MTLS"}
    assert call(cast.admin, "instances", body).status_code == 201
    page = browse(cast.admin).get(f"/admin/scans/credential/{Credential.objects.get().pk}/change/").text
    assert key.splitlines()[1] not in page


@pytest.mark.parametrize("shared", [False, True])
def test_a_new_address_gets_no_stored_password(cast, call, register, locked, start, shared):
    instance, other = register(locked), start(Server(password=PASSWORD))
    Credential.objects.update(is_private=not shared)

    def change(**fields):
        return call(cast.admin, f"instances/{instance.pk}", fields, "patch")

    connections = other.client.info()["total_connections_received"]
    for moved in ({"port": other.port}, {"url": f"redis://{other.address}"}, {"address_map": f"a:1={other.address}"}):
        words = (
            "login may not be sent to this address." if shared else "The address changed, so type the password again."
        )
        assert words in change(**moved).json()["detail"]
    assert other.client.info()["total_connections_received"] == connections
    assert change(port=other.port, password=PASSWORD).json()["url"] == f"redis://{other.address}"
    assert Credential.objects.get().is_private != shared


def test_other_edits_keep_the_password_and_work_while_the_server_is_down(cast, browse, register, locked):
    instance = register(locked)
    locked.kill()
    fields = page_fields(name="renamed", host="127.0.0.1", port=locked.port, allow_remediation="on")
    assert browse(cast.admin).post(f"/admin/scans/instance/{instance.pk}/change/", fields).status_code == 302
    assert Instance.objects.get().target().login.password == PASSWORD
    assert AuditEvent.objects.first().summary == "Changed renamed: name, remediation turned on."


def test_only_an_admin_of_the_team_manages_its_instances(cast, call, browse, register, server):
    instance = register(server)
    assert call(cast.approver, "instances", {"name": "new", "url": server.url}).status_code == 403
    assert call(cast.approver, f"instances/{instance.pk}", {"allow_remediation": True}, "patch").status_code == 403
    assert call(cast.outsider, f"instances/{instance.pk}", {"allow_remediation": True}, "patch").status_code == 404
    for team in ("default", Team.named().pk):
        assert call(cast.outsider, "instances", {"name": "new", "url": server.url, "team": team}).status_code == 400
    assert browse(cast.approver).post(f"/admin/scans/instance/{instance.pk}/change/", page_fields()).status_code == 403
    assert Instance.objects.get().allow_remediation is False


def test_settings_come_from_the_environment_unless_the_instance_has_its_own(register, server):
    Environment.objects.filter(pk=Environment.default().pk).update(
        collection_length=100, string_bytes=7, schedule="0 3 * * *"
    )
    instance = register(server, collection_length=200, time_zone="Asia/Kolkata")
    limits = instance.thresholds().limits
    assert (limits.elements, limits.string_bytes, limits.memory_bytes) == (200, 7, 5 * 1024**2)
    assert instance.next_scheduled_scan().isoformat().endswith("T03:00:00+05:30")
    assert register(server, "other", schedule="never").next_scheduled_scan() is None


def test_the_same_server_is_noticed_under_another_address(cast, call, browse, start):
    group = start(Replicated())
    first = call(cast.admin, "instances", {"name": "first", "url": group.url}).json()
    second = call(cast.outsider, "instances", {"name": "second", "url": group.replicas[0].url}).json()
    assert (first["registered_twice"], second["registered_twice"]) == (False, True)
    page = browse(cast.admin).get(f"/admin/scans/instance/{first['id']}/").text
    assert "by another team" in page
    assert "second" not in page


def test_the_broker_is_recognised_by_any_name_and_through_its_replica(start, settings, server):
    broker = start(Replicated())
    settings.KEYWATCH_REDIS_URL = f"redis://localhost:{broker.primary.port}/1"
    assert [is_own_broker(each.target) for each in (broker, broker.replicas[0], server)] == [True, True, False]
