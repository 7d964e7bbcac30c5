import time

import pytest

from keywatch.refusals import Refusal
from lab.servers import Cluster, Server
from lab.values import contents, expiry_of, fill, value_of
from remediation import workflow


def ids(redis, key):
    return [int(id_.split(b"-")[0]) for id_, _ in redis.xrange(key)]


@pytest.mark.parametrize("newest", ["head", "tail"])
def test_a_list_keeps_its_newest_end_and_undo_keeps_what_came_since(desk, start, flavour, newest):
    redis = desk.use(start(Server(flavour=flavour)))
    fill(redis, "log", "list", 5000)
    redis.expireat("log", expiry := int(time.time()) + 9000)
    items = redis.lrange("log", 0, -1)
    request = desk.fix("trim", "log", keep=100, newest=newest)
    assert redis.lrange("log", 0, -1) == (items[:100] if newest == "head" else items[-100:]), request.status
    assert (redis.keys(), expiry_of(redis, "log")) == ([b"log"], expiry)

    (redis.lpush if newest == "head" else redis.rpush)("log", "since")
    assert desk.undo(request).state == "undone"
    assert redis.lrange("log", 0, -1) == ([b"since", *items] if newest == "head" else [*items, b"since"])
    assert redis.keys() == [b"log"]


def test_a_sorted_set_keeps_what_is_after_a_score_and_undo_keeps_newer_scores(desk, start):
    redis = desk.use(start(Cluster()))
    fill(redis, "board", "zset", 5000)
    request = desk.request("trim", "board", after="3999")
    assert request.warnings == ["board loses the 4,000 elements scored lowest, of 5,000."]
    desk.approve(request)
    assert redis.zrange("board", 0, 0, withscores=True) == [(b"member:4000", 4000)]
    redis.zadd("board", {"member:7": 99_999})
    desk.undo(request)
    assert (redis.zcard("board"), redis.zscore("board", "member:7"), len(contents(redis))) == (5000, 99_999, 1)


def test_a_member_whose_score_rises_mid_trim_stays(desk, redis, monkeypatch):
    fill(redis, "board", "zset", 5000)
    desk.when(monkeypatch, "Moving", lambda: redis.zadd("board", {"member:3000": 99_999}))
    desk.fix("trim", "board", keep=10)
    assert redis.zrange("board", 0, -1) == [b"member:%d" % number for number in (*range(4991, 5000), 3000)]


def test_a_sorted_set_that_loses_every_member_gets_its_ttl_back(desk, redis):
    fill(redis, "board", "zset", 300)
    redis.expireat("board", int(time.time()) + 9000)
    before, request = contents(redis), desk.fix("trim", "board", after=1e6)
    assert redis.keys() == []
    desk.undo(request)
    assert contents(redis) == before


@pytest.mark.parametrize("kind", ["list", "zset"])
def test_cancel_returns_what_was_moved(desk, redis, monkeypatch, kind):
    fill(redis, "key", kind, 5000)
    before, request = contents(redis), desk.request("trim", "key", keep=1, newest="head")
    desk.when(monkeypatch, "Moving", lambda: workflow.cancel(desk.cast.requester, request))
    assert desk.approve(request).status == "Cancelled by requester. key has all its elements."
    assert contents(redis) == before


def test_a_full_server_can_still_be_trimmed(desk, start, flavour):
    redis = desk.use(start(Server(flavour=flavour)))
    for kind in ("list", "zset", "stream"):
        fill(redis, kind, kind, 3000)
    redis.config_set("maxmemory", 1000)
    request = desk.fix("trim", "list", "zset", "stream", keep=5, newest="tail")
    assert (redis.llen("list"), redis.zcard("zset"), redis.xlen("stream")) == (5, 5, 5), request.status


def test_unread_and_unacknowledged_entries_are_spared_unless_named(desk, start, flavour):
    redis = desk.use(start(Server(flavour=flavour)))
    fill(redis, "events", "stream", 3000)
    redis.xgroup_create("events", "fast", "2500-0")
    redis.xgroup_create("events", "slow", "1200-0")
    redis.xreadgroup("slow", "worker", {"events": ">"}, count=300)
    redis.xack("events", "slow", *(f"{number}-0" for number in range(1201, 1234)))

    request = desk.fix("trim", "events", keep=10)
    assert ids(redis, "events") == list(range(1234, 3001)), request.status
    assert "the entries belong in events:restored" in desk.undo(request).status
    assert ids(redis, "events:restored") == list(range(1, 1234))

    named = desk.request("trim", "events", after="2900", include_unread=True)
    assert "its consumers will never get them" in named.warnings[0]
    desk.approve(named)
    assert ids(redis, "events") == list(range(2901, 3001))


def test_a_group_that_rewinds_during_the_backup_stops_the_trim(desk, redis, monkeypatch):
    fill(redis, "events", "stream", 3000)
    desk.when(monkeypatch, "Backing up", lambda: redis.xgroup_create("events", "late", "0"))
    assert "stopped early" in desk.fix("trim", "events", keep=10).status
    assert redis.xlen("events") == 3000


@pytest.mark.parametrize("kind", ["list", "zset", "stream"])
def test_a_key_within_the_limit_is_left_as_it_is(desk, redis, kind):
    fill(redis, "key", kind, 50)
    before = value_of(redis, "key")
    assert desk.fix("trim", "key", keep=50, newest="tail").tally == {"not_needed": 1}
    assert (redis.keys(), value_of(redis, "key")) == ([b"key"], before)


@pytest.mark.parametrize(
    ("kind", "params", "words"),
    [
        ("list", {"keep": 5}, "head or its tail"),
        ("list", {"after": "5", "newest": "head"}, "Say how many to keep"),
        ("list", {"keep": 0, "newest": "head"}, "greater than or equal to 1"),
        ("zset", {"keep": 5, "after": "5"}, "Say either"),
        ("zset", {}, "Say either"),
        ("zset", {"after": "nan"}, "is not a score"),
        ("stream", {"after": "1.5"}, "is not a stream ID"),
    ],
)
def test_an_unclear_criterion_is_refused(desk, redis, kind, params, words):
    fill(redis, "key", kind, 50)
    with pytest.raises(Refusal, match=words):
        desk.request("trim", "key", **params)
