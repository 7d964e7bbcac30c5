import json

from keywatch.servers.measure import KeyState
from lab.servers import Server
from scans import workflow
from scans.analysis import near_keys
from scans.analysis.tally import Tally
from scans.analysis.thresholds import Limits, Thresholds
from scans.live import walk
from scans.models import Finding, FindingGroup
from scans.rdb.command import scan_files
from tests.scans.live.scanning import scan_fast


def test_live_scans_and_files_track_the_same_near_keys(server):
    server.client.mset({"far": "v" * 7000, "under-the-floor": "v" * 7500, "close": "v" * 10_240, "big": "v" * 10_241})
    server.client.sadd("set", *range(4000))
    server.client.rpush("memory", *["v" * 1024**2] * 4)
    server.client.rpush("ruled:1", *range(80))
    server.client.save()
    thresholds = Thresholds(rules=((b"ruled:*", Limits(elements=100)),))
    for report in scan_fast(server.target, thresholds=thresholds), scan_files([server.folder / "dump.rdb"], thresholds):
        data = report.to_json()
        assert ([key["key"] for key in data["big_keys"]], data["big_key_count"]) == (["big"], 1)
        assert {key["key"]: key["nearing"] for key in data["near_keys"]} == {
            "close": {"length": 10_240},
            "under-the-floor": {"length": 10_240},
            "set": {"length": 5000},
            "ruled:1": {"length": 100},
            "memory": {"memory": 5 * 1024**2},
        }
    assert b"under-the-floor" in {key.name for key in scan_fast(server.target).near_keys}


def test_only_so_many_keys_are_measured_for_being_near(server, monkeypatch):
    monkeypatch.setattr(walk, "MOST_PROBES", 20)
    server.client.mset({f"page:{number}": "v" * 7500 for number in range(500)})
    assert len(scan_fast(server.target).near_keys) == 20
    assert server.client.info("commandstats")["cmdstat_strlen"]["calls"] < 25


def test_a_file_gives_every_big_key_and_the_closest_of_the_rest(server, monkeypatch):
    monkeypatch.setattr(near_keys, "MOST_KEYS", 10)
    server.client.mset({f"page:{length}": "v" * length for length in range(10_100, 10_300)})
    server.client.save()
    report = scan_files([server.folder / "dump.rdb"], Thresholds())
    assert (len(report.big_keys), [key.state.length for key in report.near_keys]) == (59, [*range(10_240, 10_230, -1)])


def test_no_key_is_touched_for_being_near_where_that_would_count_as_a_use(start):
    server = start(Server(flavour="redis-6"))
    server.client.set("page", "v" * 7500)
    assert scan_fast(server.target).near_keys == []


def test_the_closest_are_kept_through_checkpoints(monkeypatch):
    monkeypatch.setattr(near_keys, "MOST_KEYS", 10)
    tally = Tally()
    for number in range(1000):
        length = 4000 + number * 7 % 1000
        tally.judge(0, b"%d" % length, KeyState("set", 1, length, "", -1, False), Thresholds())
        assert len(tally.near_keys._keys) <= 20
        if number % 97 == 0:
            tally = Tally.from_state(json.loads(json.dumps(tally.to_state())))
    assert [key.state.length for key in tally.near_keys.closest_first()] == list(range(4999, 4989, -1))


def test_an_incomplete_scan_does_not_resolve_a_key_that_it_sees_as_near(cast, register, server, work):
    instance = register(server)
    for length in (11_000, 9000):
        server.client.mset({"page": "v" * length, "unreadable": "v"})
        scan = workflow.start(cast.requester, instance, pace="full")
        work()
        server.client.execute_command("ACL SETUSER default resetkeys ~page (+mset allkeys)")
    scan.refresh_from_db()
    assert (scan.state, Finding.objects.get(kind="big_key").state) == ("failed", "open")


def test_a_near_key_is_no_finding_and_keeps_its_history_when_it_crosses(cast, call, register, server, work):
    instance = register(server)

    def scan_at(length):
        server.client.set("page", "v" * length)
        workflow.start(cast.requester, instance, pace="full")
        work()
        return list(Finding.objects.filter(kind="big_key").values_list("state", "triage"))

    assert scan_at(9000) == [("near", "new")]
    assert call(cast.viewer, "findings?kind=big_key&state=all").json()["count"] == 0
    assert call(cast.viewer, "findings?state=near").json()["count"] == 1
    assert not FindingGroup.objects.filter(kind="big_key") and instance.scans.get().big_key_count == 0
    assert scan_at(100) == []
    scan_at(9000)
    assert scan_at(11_000) == [("open", "new")]
    history = Finding.objects.get(kind="big_key").observations
    assert list(history.values_list("length", "near")) == [(9000, True), (11_000, False)]
    states = [scan_at(length)[0][0] for length in (9000, 9000, 9500, 100, 9600)]
    assert states == ["resolved", "resolved", "near", "resolved", "near"]
    assert scan_at(11_000) == [("open", "back_again")]
