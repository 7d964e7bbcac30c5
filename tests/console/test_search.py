from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from console.models import SearchIndex
from console.search import index, query
from scans.models import Finding
from tests.console.history import invent_finding, invent_instance, invent_scan, settle

pytestmark = pytest.mark.django_db
NAMES = ["cart:1001:items", "Cart:1002:Items", "user:7:cart", "100%_done", "größe:ÜBER", r"raw:\xff", "cart"]


def found(user, text, instance=None):
    return [row.label for row in query.findings(query.keys(user, query.Query.typed(text), instance).ids)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" CART ", ["cart", "user:7:cart", "Cart:1002:Items", "cart:1001:items"]),
        ("cart:*:items", ["Cart:1002:Items", "cart:1001:items"]),
        ("*:cart", ["user:7:cart"]),
        ("%_", ["100%_done"]),
        ("c_rt", []),
        ("größe:ÜBER", ["größe:ÜBER"]),
        (r"\xff", [r"raw:\xff"]),
        ("itemscart", []),
        ("items\ncart", []),
    ],
)
def test_names_are_found_before_and_after_they_are_indexed(cast, text, expected):
    instance = invent_instance()
    for size, name in enumerate(NAMES):
        invent_finding(instance, name, bytes=size % 6)
    invent_finding(invent_instance("theirs", "elsewhere"), "cart:9:items")
    assert found(cast.viewer, text) == expected
    settle()
    assert not index.not_indexed().exists()
    assert found(cast.viewer, text) == expected


@given(st.text("ab*", min_size=1).filter(lambda glob: "*" in glob), st.text("ab"))
def test_a_star_means_what_it_means_in_a_glob(glob, name):
    assert query._fits(glob.split("*"), name) == fnmatchcase(name, glob)


def test_an_exact_name_comes_first_however_many_others_hold_it(cast, call, monkeypatch):
    monkeypatch.setattr(query, "MOST_KEYS", 20)
    instance = invent_instance()
    for number in range(index.NAMES_PER_ROW + 10):
        invent_finding(instance, f"cart:{number}", severity=4)
    invent_finding(instance, "cart")
    settle()
    reply = call(cast.viewer, "search?q=cart&limit=5").json()
    assert (reply["items"][0]["key"], len(reply["items"]), reply["count"], reply["cut"]) == ("cart", 5, 20, True)


def test_a_finding_that_was_committed_late_is_indexed_with_its_scan(cast):
    instance = invent_instance()
    late = invent_finding(instance, "late:1")
    invent_finding(instance, "early:1")
    Finding.objects.filter(pk=late.pk).delete()
    settle()
    late.save(force_insert=True)
    invent_scan(instance, 0, {"late:*": 1000})
    settle()
    assert found(cast.viewer, "late") == ["late:1"]
    assert SearchIndex.objects.count() == 1


def test_a_small_key_leads_to_its_pattern_and_a_name_to_its_instance(cast, call, browse):
    invent_scan(invent_instance("checkout"), 0, {"user:*:profile": 1000})
    settle()
    assert [row["pattern"] for row in call(cast.viewer, "search?q=user:1042:profile").json()["patterns"]] == [
        "user:*:profile"
    ]
    assert [row["instance_name"] for row in call(cast.viewer, "search?q=CHECK").json()["instances"]] == ["checkout"]
    assert "No known key matches" in browse(cast.viewer).get("/admin/console/searchindex/?q=user:1042:profile").text


@pytest.mark.parametrize("text", ["a" * 301, "*a" * 11])
def test_a_search_past_the_limits_is_refused(cast, call, browse, text):
    sentence = "Search for at most 300 characters, with at most 10 stars."
    assert call(cast.viewer, f"search?q={text}").json()["detail"] == sentence
    assert sentence in browse(cast.viewer).get(f"/admin/console/searchindex/?q={text}").text


def test_the_api_cannot_be_asked_whether_a_masked_name_exists(cast, call, browse):
    invent_scan(invent_instance(mask_key_names=True), 0, {"acme:*": 1000}, {"acme:1": 1000})
    assert call(cast.viewer, "search?q=acm").json()["count"] == 0
    settle()
    reply = call(cast.viewer, "search?q=acm").json()
    assert (reply["count"], reply["patterns"], call(cast.viewer, "patterns?q=acm").json()["count"]) == (0, [], 0)
    assert "acme:1" in browse(cast.viewer).get("/admin/console/searchindex/?q=acm").text
