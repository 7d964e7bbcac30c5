"""What a newer Keywatch stored is refused, and stays as it is."""

import hashlib

import pytest
from django.core.files.storage import default_storage
from django.utils import timezone

from keywatch.jobs import queue, worker
from keywatch.jobs.models import Job
from keywatch.refusals import Refusal
from keywatch_client import ShardedHash, Stock
from lab.keyspaces import collection, load
from lab.values import contents
from remediation import workflow
from remediation.models import KeyPage, Remediation
from scans import workflow as scanning
from scans.models import Inspection, Scan, ScanPart, WatchedNode
from scans.models.hot import HotSettings, Watch
from scans.monitoring import poll
from scans.watching import workflow as watching
from tests.remediation.reshard.moves import KEY, reshard


def keep_trying(work):
    for _ in range(worker.MOST_FAILURES + 2):
        Job.objects.update(due_at=timezone.now())
        work()


@pytest.mark.parametrize("asked", [workflow.resume, workflow.cancel])
def test_a_remedys_checkpoint(asked, desk, redis, server, monkeypatch, work):
    load(server, collection("hash", "cart", 30_000))
    request = desk.request("unlink", "cart")
    desk.when(monkeypatch, "Backing up", lambda: workflow.pause(desk.cast.requester, request))
    known = desk.approve(request).checkpoint
    Remediation.objects.update(checkpoint={**known, "format": 2})
    asked(desk.cast.requester, request)
    keep_trying(work)
    assert desk.work(request).status == "Paused: This request's checkpoint has format 2, which needs a newer Keywatch."
    assert (request.checkpoint, redis.hlen(request.tombstone)) == ({**known, "format": 2}, 30_000)
    Remediation.objects.update(checkpoint=known)
    assert desk.work(request).state in ("succeeded", "cancelled")


def test_a_list_of_keys(desk, redis, work):
    redis.set("cart", "v")
    request = desk.request("unlink", "cart")
    workflow.approve(desk.cast.approver, request)
    newer = b"\x02" + bytes(KeyPage.objects.get().outcomes)[1:]
    KeyPage.objects.update(outcomes=newer)
    keep_trying(work)
    assert "needs a newer Keywatch" in desk.work(request).status
    assert (bytes(KeyPage.objects.get().outcomes), redis.get("cart")) == (newer, b"v")


@pytest.mark.parametrize("place", [3, 4], ids=["file", "encryption"])
def test_a_backup(place, desk, redis):
    redis.set("cart", "v")
    request = desk.fix("unlink", "cart")
    part = request.parts.last()
    with open(default_storage.path(part.file), "r+b") as file:
        newer = bytearray(file.read())
        newer[place] = 2
        file.seek(0)
        file.write(newer)
    request.parts.filter(pk=part.pk).update(checksum=hashlib.sha256(newer).hexdigest())
    assert "newer Keywatch" in desk.undo(request).status
    with default_storage.open(part.file) as file:
        assert (file.read(), request.can_undo, redis.keys()) == (newer, True, [])


def test_a_routing_record(desk, redis, server):
    load(server, collection("hash", KEY, 100))
    reshard(desk, 2)
    for record in redis.scan_iter("keywatch:reshard:*record"):
        for field, value in redis.hgetall(record).items():
            if value.startswith(b"[1,"):
                redis.hset(record, field, b"[2," + value[3:])
    before = contents(redis)
    with pytest.raises(ValueError, match="newer Keywatch"):
        ShardedHash(redis, KEY).hset("field:1", "new")
    with pytest.raises(Refusal, match="newer Keywatch"):
        desk.request("reshard", KEY, shards=4, online=True)
    assert contents(redis) == before


def test_a_stock(redis):
    Stock(redis, "sale").fill(3)
    redis.set("sale", redis.get("sale").replace(b'"version": 1', b'"version": 2'))
    before = contents(redis)
    with pytest.raises(LookupError, match="newer keywatch_client"):
        Stock(redis, "sale").take("order")
    assert contents(redis) == before


def test_a_scans_checkpoint(cast, register, server, work):
    scanning.start(cast.requester, register(server))
    worker.run_next(queue.SCANS)
    newer = {**ScanPart.objects.get().result, "format": 2}
    Job.objects.update(checkpoint=newer)
    keep_trying(work)
    assert (Job.objects.get().checkpoint, Scan.objects.get().state) == (newer, "running")
    assert "needs a newer Keywatch" in Scan.objects.get().progress.status


def test_an_inspection_a_poll_and_a_watch(cast, call, register, server, work):
    instance, newer = register(server), {"version": 2, "mark": "unknown"}
    call(cast.requester, "inspections", {"instance": instance.pk, "key": "cart"})
    Inspection.objects.update(report=newer)
    WatchedNode.objects.create(instance=instance, address=str(server.address), state=newer)
    poll.request_poll()
    HotSettings.objects.create(instance=instance, lfu_marks=newer)
    watching.request_watch(cast.requester, instance, 1)
    keep_trying(work)
    assert Inspection.objects.get().report == WatchedNode.objects.get().state == newer
    assert (HotSettings.objects.get().lfu_marks, Watch.objects.get().state) == (newer, "pending")
