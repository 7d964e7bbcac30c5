"""Each method gives what redis-py gives on one plain key, at every step of a move."""

import random

import pytest
from redis import DataError, Redis, ResponseError

from keywatch_client import ShardedHash, ShardedSet, ShardingError
from keywatch_client.sharding.layout import stem
from lab.servers import Server
from remediation.steps.reshard import chunks, control
from remediation.steps.run import Batch, Run
from tests.remediation.reshard.moves import KEY, KINDS, halted, reshard

FIELDS = [f"{letter}{number}" for letter in "aBé_" for number in range(40)]


def hash_calls(one, some, number):
    writes = [("hset", one, number), ("hset", None, None, dict.fromkeys(some, number)), ("hdel", *some[:2])]
    writes += [("hsetnx", one, 5), ("hincrby", one, number), ("hincrbyfloat", one, 2.0), ("hdel", one)]
    return writes, [("hget", one), ("hexists", one), ("hstrlen", one), ("hmget", some), ("hlen",), ("hgetall",)]


def set_calls(one, some, number):
    writes = [("sadd", one), ("sadd", *some), ("srem", one), ("srem", *some)]
    return writes, [("sismember", one), ("smismember", some), ("scard",), ("smembers",)]


def zset_calls(one, some, number):
    writes = [("zadd", dict.fromkeys(some, number)), ("zincrby", number / 3, one), ("zrem", *some[:2])]
    writes += [("zadd", {one: number}, False, True, False, True), ("zadd", {one: 1}, False, False, True, False, True)]
    reads = [("zscore", one), ("zmscore", some), ("zcard",), ("zcount", f"({number}", 7), ("zrank", one)]
    reads += [("zrevrank", some[0]), ("zrevrange", 0, 9, True), ("zrange", 3, 12), ("zrange", -4, -2, False, True)]
    return writes, [*reads, ("zrange", 0, -1), ("zrange", -1000, 2), ("zrange", 5, 2)]


class Twins:
    def __init__(self, client, kind):
        self.client, self.kind, self.data, self.chance = client, kind, KINDS[kind](client, KEY), random.Random(kind)
        for number, field in enumerate(FIELDS[::2] + FIELDS[1::4]):
            first = {"hash": ("hset", field, number), "set": ("sadd", field), "zset": ("zadd", {field: number % 9})}
            self.both(*first[kind])

    def both(self, method, *arguments):
        assert getattr(self.data, method)(*arguments) == getattr(self.client, method)("plain", *arguments), method

    def calls(self):
        make = {"hash": hash_calls, "set": set_calls, "zset": zset_calls}[self.kind]
        return make(self.chance.choice(FIELDS), self.chance.sample(FIELDS, 4), self.chance.randrange(9))

    def compare(self):
        for _ in range(2):
            self.both(*self.chance.choice(self.calls()[0]))
        for read in self.calls()[1]:
            self.both(*read)
        walk = f"{self.kind[0]}scan_iter"
        assert sorted(getattr(self.data, walk)("a*")) == sorted(getattr(self.client, walk)("plain", "a*"))


@pytest.fixture
def at_each_step(monkeypatch):
    monkeypatch.setattr(control, "KEYS_PER_CALL", 2)
    monkeypatch.setattr(chunks, "CHUNK_FIELDS", 30)
    monkeypatch.setattr(chunks, "LEAST_CHUNK_FIELDS", 30)
    monkeypatch.setattr(Batch, "count", property(lambda batch: 70))
    wait_turn = Run.wait_turn
    return lambda step: monkeypatch.setattr(Run, "wait_turn", lambda run, node: (step(), wait_turn(run, node)))


@pytest.mark.parametrize(
    ("kind", "flavour", "options"),
    [
        ("hash", "redis-6", {"protocol": 2}),
        ("set", "valkey", {"decode_responses": True}),
        ("zset", "redis-7", {"protocol": 2, "decode_responses": True}),
        ("zset", "", {}),
    ],
)
def test_every_method_agrees_with_one_plain_key_throughout(desk, start, at_each_step, kind, flavour, options):
    server = start(Server("hash-max-ziplist-entries 8", flavour=flavour))
    desk.use(server)
    twins = Twins(Redis("127.0.0.1", server.port, **options), kind)
    at_each_step(twins.compare)
    for shards in (3, 4, 1):
        reshard(desk, shards)
        twins.compare()


def test_counts_and_ranks_stay_exact_when_the_tallies_cannot_be_trusted(desk, redis, monkeypatch):
    twins = Twins(redis, "zset")
    halted(desk, monkeypatch, 3, "Verifying")
    redis.hset(stem(f"{KEY}:1".encode()) + b"record", "rough", 1)
    for _ in range(5):
        twins.compare()


def test_a_scan_that_spans_two_moves_misses_nothing(desk, start, at_each_step):
    redis = desk.use(start(Server("set-max-listpack-entries 8")))
    redis.sadd(KEY, *(members := {b"member:%d" % number for number in range(400)}))
    scans = []

    def step():
        scans.append([0, set(), False])
        for scan in scans[::3]:
            if not scan[2]:
                # Any process can go on from a cursor.
                scan[0], found = ShardedSet(redis, KEY).sscan(scan[0], count=30)
                scan[1].update(found)
                scan[2] = scan[0] == 0

    at_each_step(step)
    reshard(desk, 3)
    reshard(desk, 2)
    finished = [found for _, found, is_over in scans if is_over]
    assert len(finished) > 10 and all(found == members for found in finished)


def test_outside_a_move_a_call_is_one_command(desk, redis):
    views = ShardedHash(redis, KEY)
    for shards in (4, 1):
        views.hincrby("field")
        redis.config_resetstat()
        views.hincrby("field"), views.hget("field"), views.hdel("other")
        calls = redis.info("commandstats")
        assert calls["cmdstat_evalsha"]["calls"] == 3 and "cmdstat_eval" not in calls
        reshard(desk, shards)


def test_mistakes_get_clear_errors(desk, redis):
    views = ShardedHash(redis, KEY)
    views.hset(items=["a", 1, "b", 2])
    reshard(desk, 2)
    with pytest.raises(DataError):
        views.hset(mapping={"a": 5, "b": None})
    with pytest.raises(DataError, match="at least one"):
        views.hdel()
    with pytest.raises(ResponseError, match="WRONGTYPE"):
        ShardedSet(redis, KEY).sadd("a")
    with pytest.raises(ShardingError, match="is a shard of"):
        ShardedHash(redis, f"{KEY}:0").hget("a")
    assert (views.hmget("a", "b", "a"), sorted(views.hkeys()), sorted(views.hvals())) == (
        [b"1", b"2", b"1"],
        [b"a", b"b"],
        [b"1", b"2"],
    )
    redis.delete(stem(f"{KEY}:1".encode()) + b"record")
    with pytest.raises(ShardingError, match=r"routing record .* is missing"):
        views.hget("a")
