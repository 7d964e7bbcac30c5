import pytest
from django.contrib.auth.models import User

from keywatch.access import first_admin
from keywatch.access.models import ApiToken, Membership, Role, Team
from keywatch.audit.models import AuditEvent

NEW_ADMIN = {"username": "first", "password1": "a long sentence", "password2": "a long sentence"}


def test_the_first_admin_link_works_once(client, db):
    link = first_admin.link()
    assert client.get(link.replace("setup/", "setup/x")).status_code == 404
    assert client.post(link, NEW_ADMIN).status_code == 302
    assert User.objects.get().is_superuser
    assert client.post(link, {**NEW_ADMIN, "username": "second"}).status_code == 404


def test_the_api_needs_the_token_of_an_active_user(client, cast, call):
    assert client.get("/api/v1/instances").status_code == 401
    assert client.get("/api/v1/instances", headers={"Authorization": "Bearer kw_wrong"}).status_code == 401
    assert call(cast.viewer, "instances").json() == {"items": [], "count": 0}
    User.objects.update(is_active=False)
    assert call(cast.viewer, "instances").status_code == 401


def test_a_token_is_shown_once_and_stored_as_a_digest(cast, browse, client):
    token = browse(cast.viewer).post("/admin/keywatch/apitoken/add/", {"name": "ci"}).context["token"]
    assert token not in str(list(ApiToken.objects.values())) + str(list(AuditEvent.objects.values()))
    assert client.get("/api/v1/instances", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert browse(cast.admin).get("/admin/keywatch/apitoken/").context["cl"].result_count == 0


def test_a_team_admin_gives_roles_in_that_team_only(cast, browse):
    outsider, role = browse(cast.outsider), {"user": "Viewer", "role": Role.DBA}
    outsider.post("/admin/keywatch/membership/add/", {**role, "team": Team.named("elsewhere").pk})
    outsider.post("/admin/keywatch/membership/add/", {**role, "user": "outsider", "team": Team.named().pk})
    assert (cast.viewer.memberships.count(), cast.outsider.memberships.count()) == (2, 1)
    own = Membership.objects.get(user=cast.requester)
    assert (
        browse(cast.requester).post(f"/admin/keywatch/membership/{own.pk}/delete/", {"post": "yes"}).status_code == 403
    )
    for url in ("", "add/", f"{cast.approver.pk}/change/", f"{cast.approver.pk}/password/"):
        assert browse(cast.admin).get(f"/admin/auth/user/{url}").status_code == 403


def test_nobody_can_edit_the_audit_trail(cast, browse):
    root, event = browse(User.objects.create_superuser("root")), AuditEvent.objects.first()
    assert root.get(f"/admin/keywatch/auditevent/{event.pk}/change/").status_code == 200
    for url in ("add/", f"{event.pk}/change/", f"{event.pk}/delete/"):
        assert root.post(f"/admin/keywatch/auditevent/{url}", {"post": "yes"}).status_code == 403
    for change in (event.delete, AuditEvent.objects.all().delete, lambda: AuditEvent.objects.update(summary="")):
        with pytest.raises(TypeError):
            change()
