"""The soak's judge, on made-up ends of a story."""

from collections import Counter

import pytest

from soak import model
from soak.application import Write
from soak.stories import Plot, Story

SEED, DURING, AFTER = b"seed-1", b"written-2", b"written-3"
WITNESSES = {b"1", b"2", b"3"}


def verdict(live, set_aside, *, fate="approved", witnesses=WITNESSES, state="succeeded"):
    writes = [
        Write([element], witnesses=[b"%d" % moment], acknowledged=True, began_at=moment)
        for moment, element in enumerate([SEED, DURING, AFTER], 1)
    ]
    outcome = {"state": state, "status": "Deleted.", "outcomes": {"done": 1}, "started_at": None}
    shop = type("Shop", (), {"name": "shop"})
    story = Story(1, shop, Plot("unlink", "list"), fate, b"", [b"key"], writes, 1, outcome, ended_at=2.5)
    expected = model.expect(story, witnesses)
    found = model.judge(story, expected, model.Census(Counter(live), Counter(set_aside)))
    return [violation.promise for violation in found], expected.dropped


@pytest.mark.parametrize(
    ("live", "set_aside", "broken"),
    [
        ([DURING, AFTER], [SEED], []),
        ([AFTER], [SEED, DURING], []),
        ([AFTER], [SEED], [model.NOTHING_LOST]),
        ([DURING], [SEED, AFTER], [model.NOTHING_LOST]),
        ([DURING, AFTER, b"damaged"], [SEED], [model.NOTHING_LOST]),
        ([DURING, DURING, AFTER], [SEED], [model.MAY_DIE]),
        ([SEED, DURING, AFTER], [], [model.MAY_DIE]),
    ],
    ids=["sound", "backed up", "lost", "deleted again", "damaged", "doubled", "not done"],
)
def test_an_approved_delete(live, set_aside, broken):
    assert verdict(live, set_aside) == (broken, 0)


def test_a_write_that_went_with_its_witness_is_counted_apart():
    assert verdict([AFTER], [SEED], witnesses=WITNESSES - {b"2"}) == ([], 1)


def test_a_backup_does_not_excuse_a_delete_that_nobody_approved():
    assert verdict([DURING, AFTER], [SEED], fate="ignored") == ([model.SECOND_PERSON], 0)


def test_a_request_that_never_ends_is_a_violation():
    assert verdict([SEED, DURING, AFTER], [], state="running") == ([model.MAY_DIE], 0)
