import time

import pytest

from keywatch.refusals import Refusal
from lab.servers import Replicated, Server
from lab.values import contents, fill
from remediation.durations import parse_duration, show_duration


def test_ttls_are_spread_never_lengthened_and_undone(desk, start, flavour):
    redis = desk.use(start(Server(flavour=flavour)))
    redis.mset({f"k:{number}": number for number in range(200)})
    for name, seconds in (("k:short", 600), ("k:long", 900_000)):
        redis.set(name, "x", exat=int(time.time()) + seconds)
    before, request = contents(redis), desk.request("expire", pattern="k:*", ttl="1 day")
    assert "will expire with them, and none of it is backed up" in request.warnings[0]

    assert desk.approve(request).tally == {"done": 201, "not_needed": 1}
    ttls = [redis.ttl(key) for key in redis.keys("*") if key != b"k:short"]
    assert 86_300 < min(ttls) < 88_000 < 93_000 < max(ttls) <= 95_040 and redis.ttl("k:short") <= 600
    assert desk.undo(request).state == "undone"
    assert contents(redis) == before


def test_one_key_gets_its_exact_ttl_and_may_be_lengthened_on_purpose(desk, redis):
    redis.set("key", "x", ex=500)
    desk.fix("expire", "key", ttl=5000, lengthen=True)
    assert 4900 < redis.ttl("key") <= 5000


def test_undo_leaves_a_ttl_that_was_set_since(desk, redis):
    redis.mset({"a": 1, "b": 2, "c": 3})
    request = desk.fix("expire", "a", "b", "c", ttl=5000)
    redis.expire("b", 777)
    redis.delete("c")
    assert desk.undo(request).tally == {"restored": 1, "superseded": 2}
    assert redis.ttl("a") == -1 and 0 < redis.ttl("b") <= 777


def test_a_big_key_is_not_left_to_expire_where_that_would_block(desk, start):
    group = start(Replicated())
    redis = desk.use(group)
    fill(redis, "k:big", "hash", 6000)
    redis.set("k:small", "x")
    redis.config_set("lazyfree-lazy-expire", "yes")
    with pytest.raises(Refusal, match="lazyfree-lazy-expire is off"):
        desk.request("expire", "k:big", ttl=600)
    assert desk.fix("expire", pattern="k:*", ttl=600).tally == {"done": 1, "would_block": 1}

    group.replicas[0].client.config_set("lazyfree-lazy-expire", "yes")
    request = desk.request("expire", "k:big", ttl=600)
    redis.config_set("lazyfree-lazy-expire", "no")
    assert (desk.approve(request).tally, redis.ttl("k:big")) == ({"would_block": 1}, -1)


def test_the_approver_is_told_that_a_ttl_makes_a_key_evictable(desk, redis):
    redis.set("key", "x")
    redis.config_set("maxmemory-policy", "volatile-lru")
    assert "may go sooner" in desk.request("expire", "key", ttl=600).warnings[-1]


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [(90, 90), (" 15 Min ", 900), ("1h30m", 5400), ("1.5 hours", 5400), ("7d", 604_800), ("1 week, 1 day", 691_200)],
)
def test_durations_are_read_as_people_type_them(typed, seconds):
    assert parse_duration(typed) == parse_duration(show_duration(seconds)) == seconds


@pytest.mark.parametrize("typed", ["", "-5", "500 ms", "3 months", "1,000", "1 30", "999 weeks", True, "1" * 500])
def test_an_unclear_duration_is_refused(typed):
    with pytest.raises(ValueError, match=r"not a length of time|ten years"):
        parse_duration(typed)
