"""Any value of any type, deleted and undone, is identical."""

import time

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from redis import ResponseError

from lab.servers import Server
from lab.values import contents

blobs = st.one_of(st.binary(max_size=12), st.integers(-(2**65), 2**65).map(lambda number: b"%d" % number))
blobs |= st.builds(bytes.__mul__, st.binary(min_size=1, max_size=3), st.sampled_from([70, 3000]))
scores = st.floats(allow_nan=False, allow_subnormal=False).map(repr) | st.just("9007199254740991")
entry_ids = st.tuples(st.integers(0, 2**64 - 1), st.integers(1, 2**64 - 1))
few = st.lists(blobs, min_size=1, max_size=6)
# Enough to leave the compact encodings, and to take several batches.
padding = st.sampled_from([0, 0, 700])
LATER = int(time.time()) + 100_000


@st.composite
def hashes(draw):
    fields = draw(st.dictionaries(blobs, blobs, min_size=1, max_size=6))
    fields |= {b"pad%d" % number: b"x" for number in range(draw(padding))}
    timed = draw(st.lists(st.sampled_from(list(fields)), max_size=3))
    ttls = [["HPEXPIREAT", LATER * 1000 + draw(st.integers(0, 10**6)), "FIELDS", 1, field] for field in timed]
    return [["HSET", *(part for pair in fields.items() for part in pair)], *ttls]


@st.composite
def members(draw, command):
    items = draw(few) + [b"%d" % number for number in range(draw(padding))]
    if command == "ZADD":
        chosen = draw(st.lists(scores, min_size=1, max_size=6))
        items = [part for number, item in enumerate(items) for part in (chosen[number % len(chosen)], item)]
    return [[command, *items]]


@st.composite
def streams(draw):
    numbers = draw(st.sets(entry_ids, min_size=1, max_size=6)) | {
        (5, number + 1) for number in range(draw(padding) // 5)
    }
    ids = ["{}-{}".format(*pair) for pair in sorted(numbers)]
    values = draw(few)
    commands, some = [["XADD", id_, *values, *values] for id_ in ids], st.lists(st.sampled_from(ids), max_size=3)
    for group in draw(st.sets(st.binary(max_size=3), max_size=3)):
        commands.append(["XGROUP", "CREATE", group, draw(st.sampled_from(["0", "$", ids[0]]))])
        commands.append(["XGROUP", "CREATECONSUMER", group, draw(blobs)])
        for consumer in draw(st.lists(st.binary(max_size=3), max_size=2)):
            commands.append(["XREADGROUP", "GROUP", group, consumer, "COUNT", draw(st.sampled_from([1, 3, 100]))])
            commands += [["XCLAIM", group, consumer, 0, id_] for id_ in draw(some)]
        commands += [["XACK", group, id_] for id_ in draw(some)]
        commands += [["XNACK", group, "FAIL", "IDS", 1, id_] for id_ in draw(some)]
    commands += [["XDEL", id_] for id_ in draw(some)]
    return commands + draw(st.sampled_from([[], [], [["XTRIM", "MAXLEN", 1]], [["XTRIM", "MAXLEN", 0]]]))


strings = st.builds(lambda blob, times: [["SET", blob * times]], blobs, st.sampled_from([1, 1, 100]))
any_value = st.tuples(strings, hashes(), members("RPUSH"), members("SADD"), members("ZADD"), streams())


def build(redis, key, commands):
    for verb, *arguments in commands:
        if verb == "XREADGROUP":
            command = [verb, *arguments, "STREAMS", key, ">"]
        else:
            command = [verb, arguments[0], key, *arguments[1:]] if verb == "XGROUP" else [verb, key, *arguments]
        try:
            redis.execute_command(*command)
        except ResponseError as error:
            # Field TTLs came with 7.4, and XNACK with 8.8.
            assert verb in ("HPEXPIREAT", "XNACK") and "unknown command" in str(error)


@pytest.mark.parametrize("by_pattern", [False, True], ids=["named", "pattern"])
def test_any_value_comes_back_identical(desk, start, flavour, by_pattern):
    redis = desk.use(start(Server(flavour=flavour)))

    @settings(max_examples=6 if by_pattern else 14, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(any_value, st.binary(max_size=8), st.booleans())
    def check(values, name, has_ttl):
        redis.flushall()
        keys = [name + b"%d" % number for number in range(len(values))]
        for key, commands in zip(keys, values, strict=True):
            build(redis, key, commands)
            if has_ttl:
                redis.expireat(key, LATER)
        before = contents(redis)
        request = desk.fix("unlink", pattern="*") if by_pattern else desk.fix("unlink", *keys)
        assert redis.dbsize() == 0, request.status
        assert desk.undo(request).state == "undone", request.status
        assert contents(redis) == before, request.status

    check()
