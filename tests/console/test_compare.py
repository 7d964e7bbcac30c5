import pytest

from console.compare import Comparison
from lab.servers import Server
from tests.console.history import MIB, invent_instance, invent_scan, scan_now, settle

pytestmark = pytest.mark.django_db
PAGE = "/admin/console/instancetrend/compare/"


def adds_up(reply):
    by_pattern = sum(row["difference"] for row in [*reply["patterns"], reply["other_patterns"]])
    by_key = sum(row["difference"] for row in [*reply["keys"], reply["other_keys"]]) + reply["not_in_listed_keys"]
    return by_pattern == by_key == reply["difference"]


def test_real_scans_are_explained_by_patterns_and_keys_with_a_remainder(cast, register, server, work, call, browse):
    instance, client = register(server), server.client
    client.mset({"report:1001": "v" * MIB, "report:1002": "v" * MIB, "gone:1001": "v" * (MIB // 2)})
    scan_now(cast.requester, instance, work)
    client.delete("gone:1001")
    client.mset({"report:1001": "v" * 9 * MIB, "video:1001": "v" * 3 * MIB})
    client.mset({f"session:{number}": "v" * 1000 for number in range(1000, 3000)})
    after = scan_now(cast.requester, instance, work)

    reply = call(cast.viewer, f"comparison?after={after.pk}").json()
    assert reply["comparable"] and adds_up(reply)
    assert [row["pattern"] for row in reply["patterns"]] == ["report:*", "video:*", "session:*", "gone:*"]
    keys = [(row["key"], row["bytes_before"] is None, row["bytes_after"] is None) for row in reply["keys"]]
    assert keys == [("report:1001", False, False), ("video:1001", True, False), ("gone:1001", False, True)]
    assert reply["not_in_listed_keys"] == reply["patterns"][2]["difference"]
    assert " appeared. The largest part is report:*, with +" in reply["summary"]
    assert reply["summary"] in browse(cast.viewer).get(f"{PAGE}?after={after.pk}").text

    short = call(cast.viewer, f"comparison?after={after.pk}&limit=1").json()
    assert adds_up(short)
    assert (short["other_patterns"]["number"], short["other_keys"]["number"]) == (3, 2)


def test_two_real_instances_are_matched_by_key_name(cast, register, server, start, work, browse):
    other = start(Server())
    server.client.mset({"same:1001": "v" * MIB, "differs:1001": "v" * MIB})
    other.client.mset({"same:1001": "v" * MIB, "differs:1001": "v" * 4 * MIB})
    left, right = register(server, "left"), register(other, "right")
    for instance in (left, right):
        scan_now(cast.requester, instance, work)
    page = browse(cast.viewer).get(f"{PAGE}?before_instance={left.pk}&after_instance={right.pk}")
    comparison = page.context["comparison"]
    assert [(key.finding.label, key.is_exact) for key in comparison.keys] == [("differs:1001", True)]
    assert (comparison.caveats, comparison.not_in_listed_keys) == ([], 0)
    assert comparison.summary.startswith("right holds ")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"server_version": "Redis 8.2.1"}, "Redis 7.0.15 and Redis 8.2.1 may store"),
        ({"from_files": True}, "Live scans and RDB files size"),
        ({"match": "a*"}, "different keys"),
        ({"complete": False, "sample": True}, "estimate from a sample"),
        ({"complete": False, "state": "failed", "gaps": ["A node was missed."]}, "is incomplete"),
        ({"address_digest": "other"}, "two servers"),
    ],
)
def test_unlike_scans_say_why_the_difference_is_no_change(fields, cause):
    instance, version = invent_instance(), {"server_version": "Redis 7.0.15"}
    before = invent_scan(instance, 1, {"a:*": 1000}, **version)
    comparison = Comparison(before, invent_scan(instance, 0, {"a:*": 3048}, **version | fields))
    (caveat,) = comparison.caveats
    assert cause in caveat
    assert comparison.summary.startswith("The totals differ by 2 KiB, but not like for like")


def test_a_key_that_a_thinned_scan_lacks_is_not_called_new():
    instance = invent_instance()
    before = invent_scan(instance, 200, {"a:*": 9000}, {"a:1": 5000}, keys_thinned=True)
    comparison = Comparison(before, invent_scan(instance, 0, {"a:*": 9500}, {"a:1": 5500, "a:2": 4000}))
    assert [key.finding.label for key in comparison.keys] == ["a:1"]
    assert "Only the largest keys" in comparison.notes[0]


def test_the_form_follows_the_instance_that_was_chosen(cast, browse):
    viewer, scans = browse(cast.viewer), {}
    for name in ("left", "right"):
        instance = invent_instance(name)
        scans[name] = [invent_scan(instance, days_ago, {"a:*": 1000}) for days_ago in (2, 1)]
    settle()
    (before, after), right = scans["left"], scans["right"][0].instance_id
    shown = viewer.get(f"{PAGE}?before_instance=&before={before.pk}&after_instance={right}&after={after.pk}")
    assert [shown.context["comparison"].before, shown.context["comparison"].after] == scans["right"]
    ticked = viewer.post("/admin/scans/scan/", {"action": "compare", "_selected_action": [after.pk, before.pk]})
    assert ticked.url == f"{PAGE}?before={before.pk}&after={after.pk}"


def test_scans_without_a_result_or_of_another_team_are_refused(cast, browse, call):
    own, foreign = invent_instance(), invent_instance("theirs", "elsewhere")
    good, theirs = invent_scan(own, 1, {"a:*": 1000}), invent_scan(foreign, 1, {"a:*": 1000})
    failed = invent_scan(own, 0, {}, state="failed", complete=False)
    refusal = call(cast.viewer, f"comparison?before={good.pk}&after={failed.pk}")
    assert (refusal.status_code, refusal.json()["detail"]) == (409, f"Scan {failed.pk} has no result to compare.")
    assert call(cast.viewer, f"comparison?after={good.pk}").status_code == 409
    assert call(cast.viewer, f"comparison?before={theirs.pk}&after={good.pk}").status_code == 404
    for query in (f"before={theirs.pk}&after={good.pk}", f"before_instance={foreign.pk}&after={good.pk}"):
        assert browse(cast.viewer).get(f"{PAGE}?{query}").status_code == 404


@pytest.mark.parametrize("other", ["shop", "elsewhere"])
def test_a_key_that_is_among_the_largest_in_one_scan_only_is_still_matched(monkeypatch, other):
    monkeypatch.setattr("console.compare.LARGEST_COMPARED", 1)
    instance = invent_instance()
    before = invent_scan(instance, 1, {"a:*": 9000}, {"a:1": 5000, "a:2": 1000, "a:3": 900})
    later = instance if other == "shop" else invent_instance(other)
    comparison = Comparison(before, invent_scan(later, 0, {"a:*": 12_050}, {"a:1": 1000, "a:2": 8000, "a:3": 950}))
    assert [(key.finding.label, key.difference) for key in comparison.keys] == [("a:2", 7000), ("a:1", -4000)]
    assert comparison.not_in_listed_keys == 50
