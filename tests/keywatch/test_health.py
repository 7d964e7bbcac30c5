from datetime import timedelta

import pytest
from django.db.models import F

from keywatch import health
from keywatch.access.accounts import add_user
from keywatch.access.models import Role
from keywatch.jobs import presence
from keywatch.jobs.models import Presence
from scans import workflow

pytestmark = pytest.mark.django_db
EVERYTHING = ["scans", "remedies", "alerts"]


def arrive(duties=EVERYTHING, **setup):
    presence.sign_for_beat()
    return presence.arrival(duties, {"version": "1", **setup})


def fall_silent(**which):
    ago = timedelta(minutes=2)
    Presence.objects.filter(**which).update(seen_at=F("seen_at") - ago, started_at=F("started_at") - ago)


def test_with_no_worker_it_is_alive_but_not_healthy(client):
    answer = client.get("/healthz")
    assert (answer.status_code, client.get("/healthz?live").status_code) == (503, 200)
    assert answer.json()["detail"].startswith("No worker is running, so nothing is scanned")


def test_a_fresh_serve_is_healthy_until_its_workers_have_had_time(client):
    presence.expect_everyone()
    assert client.get("/healthz").json() == {"ok": True}
    fall_silent()
    assert client.get("/healthz").status_code == 503


def test_a_dead_worker_and_a_dead_beat_show_on_the_page_and_in_healthz(client, browse, cast):
    remedies, _ = arrive(["remedies"]), arrive(["scans", "alerts"])
    assert b'id="health"' not in browse(cast.viewer).get("/admin/").content
    fall_silent(name__in=[remedies.name, presence.BEAT])
    page, answer = browse(cast.viewer).get("/admin/").content.decode(), client.get("/healthz")
    for sentence in ("No worker for remedies is running, so no remedy or undo runs.", "scheduler has not been heard"):
        assert sentence in page
        assert sentence in answer.json()["detail"]
    assert answer.status_code == 503


def test_one_dead_worker_of_two_is_a_warning_until_it_is_replaced(client):
    dead, _ = arrive(), arrive()
    fall_silent()
    Presence.objects.exclude(name=dead.name).update(seen_at=dead.seen_at)
    Presence.objects.update(started_at=F("started_at") - timedelta(minutes=1))
    answer = client.get("/healthz")
    assert (answer.status_code, "fell silent" in answer.json()["warnings"][0]) == (200, True)
    arrive()
    assert client.get("/healthz").json() == {"ok": True}


def test_a_zone_with_no_worker_is_named_only_to_the_teams_in_it(client, browse, cast, register, server, settings):
    arrive()
    workflow.start(cast.requester, register(server, network_zone="vault-7"))
    assert health.status().waiting == {("scans", "vault-7"): 1}
    assert b"No worker is running in the zone vault-7" in browse(cast.viewer).get("/admin/").content
    for answer in (browse(cast.outsider).get("/admin/"), client.get("/healthz"), client.get("/admin/login/")):
        assert b"vault-7" not in answer.content
    assert "in a network zone" in client.get("/healthz").json()["detail"]
    assert (
        b"Start <code>keywatch worker scans --zone vault-7</code>."
        in browse(add_user("root", Role.ADMIN)).get("/admin/").content
    )
    settings.KEYWATCH_ZONE = "vault-7"
    arrive(["scans"])
    assert health.status().ok


def test_workers_that_disagree_are_named():
    arrive(backups="here")
    other = arrive(backups="there", version="2")
    Presence.objects.filter(name=other.name).update(setup={**other.setup, "keys": "other"})
    troubles = health.status().troubles
    assert [trouble.sentence.split()[2] for trouble in troubles] == ["have", "keep", "run"]
    assert all(other.name in trouble.fix for trouble in troubles)
