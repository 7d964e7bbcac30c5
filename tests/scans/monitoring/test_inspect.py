import gzip
import json
import random
from base64 import b64encode
from dataclasses import asdict
from itertools import islice

import pytest
from django.utils import timezone

from keywatch.jobs import queue, worker
from keywatch.jobs.lease import Lease
from keywatch.jobs.models import Job
from keywatch.servers.errors import Unsuitable
from keywatch.servers.pacing import FULL, Governor, Work
from keywatch.servers.reading import Reader
from keywatch.servers.slots import slot_of
from lab.processes import wait_for
from lab.servers import Cluster, Sentinelled, Server
from scans.live import inspect, inspect_string
from scans.live.inspect import Inspector, KeyReport
from scans.live.inspect_pacing import PacedReader, Paused
from scans.monitoring import inspections
from tests.scans.monitoring.conftest import everything_stored

JAVA = b"\xac\xed\x00\x05sr\x00\x11java.util.HashMap"
SMALL = [f"PRIVATE{number:05}" for number in range(1500)]
HUGE = "PRIVATE" * 100_000


@pytest.fixture
def look(cast, work):
    def run(instance, key, db=0, **options):
        inspection = inspections.request_inspection(cast.requester, instance, db, key, **options)
        work()
        inspection.refresh_from_db()
        return inspection, inspections.report_of(inspection)

    return run


@pytest.fixture
def inspector(start):
    """At full pace, and stepped by the test."""

    def make(server, key, report=None):
        reader = start(Reader(server.target, server.address))
        saved = KeyReport(**json.loads(json.dumps(asdict(report or KeyReport()))))
        return Inspector(PacedReader(reader, Governor(FULL, Work.READ, [reader])), key, saved)

    return make


def plant(client):
    """Each type's exact bytes, and its largest element."""
    client.hset("hash", mapping={**{f"{number:04}": value for number, value in enumerate(SMALL)}, b"\xff": HUGE})
    client.sadd("set", *SMALL, HUGE)
    client.zadd("zset", dict.fromkeys([*SMALL, HUGE], 1))
    client.rpush("list", *SMALL[:700], HUGE, *SMALL[700:])
    pipeline = client.pipeline(transaction=False)
    for number, value in enumerate([*SMALL, HUGE], 1):
        pipeline.xadd("stream", {"f": value}, id=f"{number}-0")
    pipeline.execute()
    values = 12 * len(SMALL) + len(HUGE)
    return {
        "hash": (values + 4 * 1500 + 1, [700_001, r"\xff"]),
        "set": (values, [700_000, ""]),
        "zset": (values + 8 * 1501, [700_008, ""]),
        "list": (values, [700_000, "700"]),
        "stream": (values + 1501, [700_001, "1501-0"]),
    }


def test_every_type_is_sized_exactly_and_no_value_is_stored(flavour, start, watch, look):
    server = start(Server(flavour=flavour))
    instance = watch(server)
    for name, (size, largest) in plant(server.connect(db=4)).items():
        inspection, report = look(instance, name.encode(), db=4)
        assert (inspection.state, inspection.status, report.type, report.length) == ("succeeded", "", name, 1501)
        assert (report.exact, report.data_bytes, report.largest[0], len(report.largest)) == (True, size, largest, 20)
        assert report.memory_bytes > size
    assert "PRIVATE" not in everything_stored()


def test_use_counters_stay_as_they_were_or_the_report_says_otherwise(flavour, start, watch, look):
    server = start(Server("maxmemory-policy allkeys-lfu", "lfu-log-factor 0", "lfu-decay-time 0", flavour=flavour))
    server.client.sadd("set", *SMALL)
    before = server.client.object("freq", "set")
    _, report = look(watch(server), b"set")
    is_touched = server.client.object("freq", "set") != before
    assert (is_touched, "NO-TOUCH" in " ".join(report.notes)) == (flavour == "redis-6",) * 2


@pytest.mark.parametrize("kind", ["hash", "set", "list"])
def test_no_reply_holds_many_huge_elements(flavour, kind, start, inspector, monkeypatch):
    server = start(Server(flavour=flavour))
    fat = [b"%03d" % number + bytes(200_000) for number in range(60)]
    {
        "hash": lambda: server.client.hset("key", mapping=dict(enumerate(fat))),
        "set": lambda: server.client.sadd("key", *fat),
        "list": lambda: server.client.rpush("key", *SMALL, *fat),
    }[kind]()
    reading, received, receive = inspector(server, b"key"), [], Reader.receive

    def counting(reader, count):
        replies = receive(reader, count)
        received.append(repr(replies).count(r"\x00"))
        return replies

    monkeypatch.setattr(Reader, "receive", counting)
    list(reading.steps())
    assert reading.report.exact
    # One bucket of a table may hold a few.
    assert max(received) <= (0 if kind == "hash" and flavour != "redis-6" else 200_000 * (1 if kind == "list" else 16))


def test_a_string_is_judged_for_compression_and_format(flavour, start, watch, look):
    server = start(Server(flavour=flavour))
    instance = watch(server)
    server.client.mset({"java": JAVA + HUGE.encode(), "noise": random.Random(1).randbytes(300_000), "empty": ""})
    _, java = look(instance, b"java")
    assert (java.is_java, java.exact, java.data_bytes) == (True, True, len(JAVA) + len(HUGE))
    assert 0 < max(java.compressed_bytes.values()) < 7000
    _, noise = look(instance, b"noise")
    assert not noise.is_java
    assert min(noise.compressed_bytes.values()) >= 300_000
    inspection, empty = look(instance, b"empty")
    assert (inspection.state, empty.data_bytes, empty.compressed_bytes) == ("succeeded", 0, {})
    assert "PRIVATE" not in everything_stored()
    assert "HashMap" not in everything_stored()


def test_a_very_long_string_is_sampled_evenly(server, inspector, monkeypatch):
    monkeypatch.setattr(inspect_string, "MOST_CHUNKS", 10)
    server.client.set("half", random.Random(1).randbytes(3_000_000) + bytes(3_000_000))
    reading = inspector(server, b"half")
    list(reading.steps())
    assert reading.report.seen == 10 * inspect_string.CHUNK_BYTES
    assert reading.report.compressed_bytes["zstd"] == pytest.approx(3_000_000, rel=0.05)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b64encode(JAVA), "Java serialisation in Base64"),
        (gzip.compress(JAVA), "Java serialisation in gzip"),
        (gzip.compress(b"text"), "gzip"),
        (b"\x1f\x8b\x08" + b"\xff" * 50, "gzip"),
        (b'{"a": 1}', "JSON"),
        (b"\xac\xed", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formats(value, expected):
    assert inspect_string.format_of(value) == expected


@pytest.mark.parametrize("restarts", [False, True])
def test_a_cursor_is_resumed_only_on_the_process_that_issued_it(server, inspector, restarts):
    server.client.sadd("set", *SMALL)
    first = inspector(server, b"set")
    list(islice(first.steps(), 10))
    assert 0 < first.report.share < 1
    if restarts:
        server.restart()
    second = inspector(server, b"set", first.report)
    list(second.steps())
    assert (second.report.exact, second.report.data_bytes, second.report.starts) == (True, 18_000, 1 + restarts)


def test_a_key_that_changes_is_not_called_exact(server, inspector):
    server.client.rpush("list", *SMALL)
    reading = inspector(server, b"list")
    for _ in reading.steps():
        server.client.rpush("list", *SMALL[:200])
    assert (reading.report.exact, reading.report.notes) == (False, [inspect.CHANGED])


@pytest.mark.parametrize("change", [("DEL", "set"), ("SET", "set", "text")])
def test_a_key_that_vanishes_is_not_reported_as_small(server, inspector, change):
    server.client.sadd("set", *SMALL)
    with pytest.raises(Unsuitable, match=inspect.VANISHED):
        for _ in inspector(server, b"set").steps():
            server.client.execute_command(*change)


@pytest.mark.parametrize(
    ("rules", "key", "number", "sentence"),
    [
        ((), b"absent", 0, inspect.NO_SUCH_KEY),
        ((), b"set", 99, "has no database 99"),
        (("-sscan",), b"set", 0, "Looking inside a set needs SSCAN, which this account may not use."),
        (("resetkeys", "~other:*"), b"set", 0, "This account may not read that key."),
    ],
)
def test_a_failure_names_its_cause(server, watch, look, rules, key, number, sentence):
    server.client.sadd("set", "a")
    inspection, _ = look(watch(server, *rules), key, number)
    assert inspection.state == "failed"
    assert sentence in inspection.status


def test_without_memory_info_or_hstrlen_the_data_is_still_exact(server, watch, look):
    size, _ = plant(server.client)["hash"]
    _, report = look(watch(server, "-memory", "-info", "-hstrlen"), b"hash")
    assert (report.exact, report.data_bytes, report.memory_bytes) == (True, size, None)
    assert report.notes[0].startswith("MEMORY USAGE is not available")


def test_an_unknown_type_gets_its_memory_and_a_note(start, watch, look):
    server = start(Server(flavour="redis-8"))
    server.client.execute_command("ARSET", "array", 0, "a")
    inspection, report = look(watch(server), b"array")
    assert (inspection.state, report.data_bytes, report.memory_bytes > 0) == ("succeeded", None, True)
    assert report.notes == ["Keywatch cannot look inside a key of type array."]


@pytest.mark.parametrize("deployment", [Sentinelled, lambda: Cluster(with_replicas=True, shards=2)])
def test_the_keys_own_replica_is_read(deployment, start, watch, look):
    group = start(deployment())
    instance = watch(group)
    for key in (b"a", b"b"):
        group.client.sadd(key, *SMALL)
        group.settle()
        _, report = look(instance, key)
        assert (report.exact, report.data_bytes) == (True, 18_000)
        assert report.node in [str(replica.address) for replica in group.replicas]


def test_quiet_hours_hold_it_unless_it_is_urgent(server, watch, look):
    server.client.set("a", "text")
    hour = timezone.now().hour
    instance = watch(server, quiet_hours=f"{(hour - 1) % 24:02}:00-{(hour + 2) % 24:02}:00")
    held, _ = look(instance, b"a")
    assert (held.state, held.status) == ("running", "Paused: these are the instance's quiet hours.")
    urgent, _ = look(instance, b"a", urgent=True)
    assert (urgent.pk, urgent.state) == (held.pk, "succeeded")


@pytest.fixture
def begun(cast, server, register, monkeypatch):
    """An inspection that has had one short slice."""
    server.client.sadd("set", *SMALL)
    inspection = inspections.request_inspection(cast.requester, register(server), 0, b"set")
    with monkeypatch.context() as patch:
        patch.setattr(Lease, "should_yield", lambda lease: True)
        worker.run_next(queue.SCANS)
    inspection.refresh_from_db()
    assert inspection.state == "running"
    assert 0 < inspections.report_of(inspection).share < 1
    return inspection


def test_it_goes_on_in_the_next_slice(begun, work):
    work()
    begun.refresh_from_db()
    assert (begun.state, begun.report["data_bytes"], begun.report["starts"]) == ("succeeded", 18_000, 1)


def test_it_waits_for_a_server_that_restarts(begun, server, work):
    server.client.save()
    server.kill()
    work()
    begun.refresh_from_db()
    assert begun.status.endswith("Trying again.")
    server.restart(keep_data=False)
    Job.objects.update(due_at=timezone.now())
    work()
    begun.refresh_from_db()
    assert (begun.state, begun.status, begun.report["data_bytes"]) == ("succeeded", "", 18_000)


def test_cancelling_stops_it(begun, cast, work):
    inspections.cancel(cast.requester, begun)
    work()
    seen = begun.report["seen"]
    begun.refresh_from_db()
    assert (begun.state, begun.report["seen"], Job.objects.count()) == ("cancelled", seen, 0)


def test_a_pause_after_the_last_step_counts_nothing_twice(server, inspector, monkeypatch):
    server.client.rpush("list", *SMALL)
    first = inspector(server, b"list")

    def pause():
        raise Paused

    monkeypatch.setattr(first, "_finish", pause)
    with pytest.raises(Paused):
        list(first.steps())
    second = inspector(server, b"list", first.report)
    list(second.steps())
    assert (second.report.exact, second.report.data_bytes) == (True, 18_000)


def test_a_key_in_a_moving_slot_is_read_or_waited_for_but_never_called_absent(start, watch, look, work):
    cluster = start(Cluster(with_replicas=True, shards=2))
    instance, (destination, source) = watch(cluster), cluster.primaries
    cluster.client.sadd("a", *SMALL)
    cluster.begin_migration(slot_of(b"a"), source, destination)
    assert look(instance, b"a")[1].exact
    source.client.migrate("127.0.0.1", destination.port, "a", 0, 30_000)
    cluster.settle()
    waiting, _ = look(instance, b"a")
    assert waiting.status == "The key's slot is moving to another node. Trying again."
    cluster.finish_migration(slot_of(b"a"), source, destination)
    wait_for(lambda: cluster.replicas[0].client.execute_command("CLUSTER", "NODES").count(b" 15495") == 1)
    Job.objects.update(due_at=timezone.now())
    work()
    waiting.refresh_from_db()
    assert (waiting.state, waiting.report["data_bytes"]) == ("succeeded", 18_000)
