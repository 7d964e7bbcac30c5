"""Whatever is asked for an instance in a zone, only that zone's workers connect to it."""

from datetime import timedelta

from django.utils import timezone

from keywatch.jobs import chores
from keywatch.jobs.models import Job
from lab.keyspaces import collection, load
from remediation import cleanups, filing, workflow
from remediation.models import Cleanup, Remediation
from scans.fleet import registration
from scans.models import Inspection, Instance, Scan, WatchedNode
from scans.models.hot import Watch
from scans.monitoring import audit
from scans.watching import workflow as watching


def test_only_the_zones_workers_connect(cast, call, server, work, settings):
    def only_in_the_zone():
        before = server.client.info("stats")["total_connections_received"]
        for routine in chores.known().values():
            routine.run()
        for settings.KEYWATCH_ZONE in ("", "west"):
            work()
        assert server.client.info("stats")["total_connections_received"] == before == seen.pop()
        settings.KEYWATCH_ZONE = "east"
        work()
        settings.KEYWATCH_ZONE = ""
        seen.append(server.client.info("stats")["total_connections_received"])

    load(server, [*collection("hash", "cart", 6000), ["SET", "tmp:1", "x"]])
    seen = [server.client.info("stats")["total_connections_received"]]
    fields = {"name": "shop", "url": server.url, "network_zone": " East ", "allow_remediation": True}
    instance = registration.save(cast.admin, registration.form_for(cast.admin, fields))
    assert call(cast.requester, "scans", {"instance": instance.pk}).status_code < 300
    assert call(cast.requester, "inspections", {"instance": instance.pk, "key": "cart"}).status_code < 300
    watching.request_watch(cast.requester, instance, 1)
    audit.request_audit(cast.requester, instance)
    request = filing.submit(cast.requester, filing.Draft(instance, "unlink", "Big.", keys=[b"cart"]))
    cleanups.save(cast.requester, filing.Draft(instance, "unlink", "Old.", pattern=b"tmp:*"), "Temporary", "daily")
    Cleanup.objects.update(next_run_at=timezone.now() - timedelta(minutes=1))
    only_in_the_zone()
    # The scan's report is stored outside the zone, and the server audit follows it.
    only_in_the_zone()

    assert Instance.objects.get().health == ("Reachable", "good")
    assert [model.objects.get().state for model in (Scan, Inspection, Watch)] == ["succeeded"] * 3
    assert WatchedNode.objects.exists()
    assert [(each.key_count, each.status) for each in Remediation.objects.all()] == [(1, ""), (1, "")]
    workflow.approve(cast.approver, request)
    only_in_the_zone()
    assert not server.client.exists("cart")

    Remediation.objects.filter(pk=request.pk).update(tombstone="keywatch:tombstone:{cart}:1:gone")
    only_in_the_zone()
    assert not Remediation.objects.exclude(tombstone="").exists()
    assert not Job.objects.filter(instance_id=instance.pk).exists()
