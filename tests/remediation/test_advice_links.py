"""Each link under a finding's advice opens a form that files as it stands."""

import html
import re
from datetime import timedelta

from django.utils import timezone

from lab.servers import Cluster, Server
from lab.values import fill
from remediation.models import Remediation
from scans import advising, findings, health, workflow
from scans.hot.merging import HotKey
from scans.models import Finding, Inspection, Observation, Scan
from tests.remediation.test_cooling import report
from tests.remediation.test_pages import submit

LAZY = [f"lazyfree-lazy-{name} yes" for name in ("expire", "eviction", "server-del", "user-del")]


def scan(desk, work):
    workflow.start(desk.cast.requester, desk.instance, pace="full")
    work()


def links(client, finding):
    page = html.unescape(client.get(finding.get_absolute_url()).text)
    return {name: url for url, name in re.findall(r'href="([^"]+&advice=(\w+))"', page)}


def file_each(client, finding):
    """The parameters of each request, by the name of its step."""
    filed = {}
    for name, url in links(client, finding).items():
        reply = submit(client, url)
        assert Remediation.objects.count() == 1, (name, reply.context["form"].errors)
        request = Remediation.objects.get()
        filed[name] = {"action": request.action, **request.params, **request.filters}
        assert (request.reason and not links(client, finding)) or request.action == "enable_lazyfree"
        request.delete()
    return filed


def test_for_each_type_of_key(desk, cast, browse, start, work):
    redis, dba = desk.use(start(Server(*LAZY))), browse(cast.requester)
    for type_name in ("hash", "set", "zset", "list", "stream"):
        fill(redis, f"{type_name}\n".encode() + b"\xff ", type_name, 6000)
    redis.set("text", "v" * 20_000)
    scan(desk, work)
    filed = {each.type: file_each(dba, each) for each in Finding.objects.filter(kind="big_key")}
    assert {type_name: set(steps) - {"expire", "delete"} for type_name, steps in filed.items()} == {
        "string": set(),
        "hash": {"split"},
        "set": {"split"},
        "zset": {"split", "trim"},
        "list": {"trim_head", "trim_tail"},
        "stream": {"trim"},
    }
    assert {(steps["expire"]["ttl"], steps["delete"]["backup"]) for steps in filed.values()} == {(7 * 86400, True)}
    assert (filed["hash"]["split"]["shards"], filed["list"]["trim_tail"]["newest"]) == (4, "tail")
    assert filed["stream"]["trim"]["keep"] == 3000
    assert links(browse(cast.viewer), Finding.objects.get(type="hash")) == {}


def test_where_expiry_would_block_and_for_a_pattern(desk, cast, browse, start, work):
    redis, dba = desk.use(start(Server("lazyfree-lazy-expire no"))), browse(cast.requester)
    fill(redis, b"big", "set", 6000)
    redis.mset({f"session:{number}": "x" for number in range(200)})
    type(desk.instance).objects.update(pattern_keys=100)
    scan(desk, work)
    assert set(file_each(dba, Finding.objects.get(kind="big_key"))) == {"split", "enable_lazyfree", "delete"}
    assert file_each(dba, Finding.objects.get(kind="pattern"))["expire"]["no_ttl"] is True


def test_in_a_cluster_for_a_tagged_key_and_a_hot_one(desk, cast, browse, start, work):
    redis, dba = desk.use(start(Cluster())), browse(cast.requester)
    fill(redis, b"cart:{7}", "hash", 6000)
    redis.set("hot", "v")
    health.check(desk.instance)
    scan(desk, work)
    assert file_each(dba, Finding.objects.get(kind="big_key"))["split"]["template"] == "cart:{7:{shard}}"
    details = HotKey("hot", "aG90", 0, "node", reads_per_second=5000, type="string").to_json()
    hot = Finding(kind="hot_key", key=b"hot", label="hot", severity=2, type="string")
    hot.details = {**details, "loads": [], "watch": 0}
    findings.upsert(desk.instance, [hot])
    assert links(dba, hot) == {}
    report(desk)
    filed = file_each(dba, hot)
    assert (filed["cache_locally"]["stale"], filed["copy"]["copies"]) == (2, 3)


def test_advice_draws_on_history_and_inspections(desk, redis, cast, work):
    redis.set("page", b'{"a": 1}' * 5000)
    scan(desk, work)
    finding = Finding.objects.get(kind="big_key")
    assert advising.facts(finding).growth_per_day is None
    for days, length in ((1, 39_000), (2, 38_000), (3, 900_000)):
        earlier = Scan.objects.create(instance=desk.instance, state="succeeded")
        at = finding.last_seen_at - timedelta(days=days)
        Observation.objects.create(finding=finding, scan=earlier, at=at, bytes=1, length=length)
    inspected = {"type": "string", "length": 20_000, "seen": 20_000, "format": "JSON", "compressed": {"zstd": 100}}
    own = {"requested_by": cast.requester, "state": "succeeded", "finished_at": timezone.now()}
    Inspection.objects.create(instance=desk.instance, key=b"page", report=inspected, **own)
    facts = advising.facts(finding)
    assert (round(facts.growth_per_day), facts.format, facts.compressed_bytes) == (1000, "JSON", {"zstd": 200})
