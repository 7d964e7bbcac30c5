import pytest

from keywatch.audit.models import AuditEvent
from scans.models import Credential, Environment, Instance


@pytest.fixture
def site_admin(django_user_model):
    return django_user_model.objects.create(username="root", is_superuser=True)


def test_environments_are_a_site_admins_to_change(cast, call, site_admin, register, server):
    new = {"name": "staging", "is_production": False, "memory_bytes": "1 MB", "schedule": "0 3 * * *"}
    assert call(cast.admin, "environments", new).status_code == call(cast.viewer, "environments").status_code == 403
    made = call(site_admin, "environments", new).json()
    path, instance = f"environments/{made['id']}", register(server, environment=Environment.objects.get(name="staging"))
    assert call(site_admin, "environments", {"name": "STAGING"}).status_code == 400
    assert "is not a size" in call(site_admin, path, {"string_bytes": "lots"}, "patch").json()["detail"]
    changed = call(site_admin, path, {"schedule": "0 4 * * *"}, "patch").json()
    assert (changed["memory_bytes"], changed["is_production"], call(cast.admin, path).json()) == (2**20, False, changed)
    assert Instance.objects.get().next_scan_at.hour == 4
    assert call(site_admin, path, {}, "delete").status_code == 409
    instance.delete()
    assert call(site_admin, path, {}, "delete").status_code == 204
    actions = AuditEvent.objects.filter(subject_type="scans.environment").values_list("action", flat=True)
    assert list(actions) == ["environment.deleted", "environment.changed", "environment.created"]


def test_a_credentials_secret_goes_in_and_never_out(cast, call):
    new = {"name": "reader", "username": "app", "password": "hunter2", "hosts": "127.0.0.1"}
    assert call(cast.requester, "credentials", new).status_code == 403
    assert call(cast.outsider, "credentials", new).status_code == 400
    made = call(cast.admin, "credentials", new)
    path = f"credentials/{made.json()['id']}"
    assert call(cast.admin, path, {"username": "scanner"}, "patch").json()["username"] == "scanner"
    assert Credential.objects.get().secret("password") == "hunter2"
    assert "hunter2" not in made.text + call(cast.admin, "credentials").text
    assert (
        call(cast.outsider, "credentials").json()["count"],
        call(cast.outsider, path, {}, "delete").status_code,
    ) == (0, 404)
    assert call(cast.admin, path, {}, "delete").status_code == 204


def test_an_instance_is_checked_given_rules_and_deleted(cast, call, register, server):
    instance = register(server)
    path = f"instances/{instance.pk}"
    assert call(cast.viewer, f"{path}/check", {}).status_code == 403
    assert call(cast.requester, f"{path}/check", {}).json()["kind"] == "standalone"
    rules = [{"pattern": "page:*", "string_bytes": "1 MB"}, {"pattern": "*", "collection_length": "1,000"}]
    assert call(cast.requester, f"{path}/thresholds", rules, "put").status_code == 403
    assert call(cast.admin, f"{path}/thresholds", rules, "put").status_code == 200
    assert call(cast.admin, f"{path}/thresholds", [{"pattern": "x", "memory_bytes": 0}], "put").status_code == 400
    assert [each["pattern"] for each in call(cast.viewer, f"{path}/thresholds").json()["items"]] == ["page:*", "*"]
    assert instance.thresholds().limits_for(b"page:1").string_bytes == 2**20
    server.kill()
    assert "refused" in call(cast.requester, f"{path}/check", {}).json()["problem"]
    changed = call(cast.admin, path, {"mask_key_names": True, "network_zone": "EU"}, "patch").json()
    assert (changed["mask_key_names"], changed["network_zone"]) == (True, "eu")
    assert call(cast.requester, f"{path}/check", {}).status_code == 202
    assert [call(cast.viewer, f"instances?{query}").json()["count"] for query in ("q=SHO", "team=x")] == [1, 0]
    assert [call(user, path, {}, "delete").status_code for user in (cast.outsider, cast.approver, cast.admin)] == [
        404,
        403,
        204,
    ]


def test_instances_are_imported_and_edited_together(cast, call, server):
    sheet = f"name,url,colour\na,{server.url},red\nb,{server.url}/1,red\nc,ftp://x,red\n"
    assert call(cast.requester, "instances/import", {"csv": sheet}).status_code == 403
    assert call(cast.admin, "instances/import", {"csv": "nothing"}).status_code == 400
    preview = call(cast.admin, "instances/import", {"csv": sheet, "preview": True}).json()
    assert (preview["counts"], preview["ignored_columns"], Instance.objects.count()) == (
        {"new": 2, "error": 1},
        ["colour"],
        0,
    )
    call(cast.admin, "instances/import", {"csv": sheet})
    ids = list(Instance.objects.values_list("pk", flat=True))

    def edit(user, **changes):
        return call(user, "instances/edit", {"instances": ids, "changes": changes})

    assert [edit(user, memory_bytes=1).status_code for user in (cast.requester, cast.outsider)] == [403, 400]
    assert edit(cast.admin, memory_bytes=1, schedule="often").json()["detail"].startswith("Nothing was changed. a: ")
    assert edit(cast.admin, string_bytes="20 KB").json() == {"changed": 2}
    assert set(Instance.objects.values_list("string_bytes", "memory_bytes")) == {(20_480, None)}
