import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio

from keywatch_client import Keywatch, RateLimited, Rule, rules
from lab.processes import wait_for
from lab.proxy import Proxy
from lab.servers import Replicated, Server
from tests.keywatch_client.conftest import calls

LONG = Rule(cache=True, stale_seconds=600)


@pytest.fixture
def app(keywatch, server):
    server.client.set("hot", "old")
    return keywatch.attach(redis.Redis.from_url(server.url))


def test_a_key_without_a_rule_is_always_read_from_redis(app, server):
    assert [app.get("hot"), server.client.set("hot", "new"), app.get("hot")] == [b"old", True, b"new"]


@pytest.mark.parametrize("key", ["hot", b"hot", "missing", b"\xff\x00"])
def test_a_cached_key_is_read_once(app, keywatch, server, key):
    keywatch.cool(key, LONG)
    assert {app.get(key) for _ in range(50)} == {b"old" if key in ("hot", b"hot") else None}
    assert calls(server) == 1


def test_a_write_from_elsewhere_shows_once_the_bound_has_passed(app, keywatch, server):
    keywatch.cool("hot", Rule(cache=True, stale_seconds=0.2))
    app.get("hot")
    server.client.set("hot", "new")
    time.sleep(0.2)
    assert app.get("hot") == b"new"


def _in_a_transaction(app):
    app.transaction(lambda pipeline: (pipeline.multi(), pipeline.set("hot", "new")), "hot")


def _after_watch(app):
    with app.pipeline() as pipeline:
        pipeline.watch("other")
        pipeline.set("hot", "new")


@pytest.mark.parametrize(
    "write",
    [
        lambda app: app.set(b"hot", "new"),
        lambda app: app.set(bytearray(b"hot"), "new"),
        lambda app: app.mset({"other": 1, "hot": "new"}),
        lambda app: app.delete("other", "hot"),
        lambda app: app.rename("hot", "other"),
        lambda app: app.execute_command("set", "hot", "new"),
        lambda app: app.pipeline().set("hot", "new").execute(),
        lambda app: app.register_script("redis.call('SET', KEYS[1], 'new')")(["hot"]),
        lambda app: app.flushdb(),
        _in_a_transaction,
        _after_watch,
    ],
)
def test_a_process_reads_its_own_writes(app, keywatch, server, write):
    keywatch.cool("hot", LONG)
    assert app.get("hot") == b"old"
    write(app)
    assert app.get("hot") == server.client.get("hot") != b"old"


def test_a_load_from_before_a_write_is_not_kept(keywatch, server, start):
    server.client.set("hot", "old")
    far = keywatch.attach(redis.Redis.from_url(start(Proxy(server.port, 0.3)).url, protocol=2))
    near = keywatch.attach(redis.Redis.from_url(server.url))
    keywatch.cool("hot", LONG)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(far.get, "hot")
        wait_for(lambda: calls(server))
        near.set("hot", "new")
        assert slow.result() == b"old"
    assert far.get("hot") == near.get("hot") == b"new"


def test_many_callers_share_one_load(app, keywatch, server):
    keywatch.cool("hot", LONG)
    app.ping()
    server.client.client_pause(300)
    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(app.get, ["hot"] * 30)) == {b"old"}
    assert calls(server) == 1


def test_a_failed_load_is_not_kept(app, keywatch, server):
    keywatch.cool("hot", LONG)
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        app.hgetall("hot")
    server.client.pipeline().delete("hot").hset("hot", "a", 1).execute()
    assert app.hgetall("hot") == {b"a": b"1"}


def test_each_question_has_its_own_reply_which_callers_cannot_change(app, keywatch, server):
    server.client.hset("menu", mapping={"1": "whole", "1.0": "decimal"})
    keywatch.cool("menu", LONG)
    app.hgetall("menu").clear()
    assert (len(app.hgetall("menu")), app.hget("menu", 1), app.hget("menu", 1.0)) == (2, b"whole", b"decimal")
    assert calls(server, "hgetall") == 1


def test_the_cache_stays_within_its_bytes(server):
    keywatch = Keywatch(cache_bytes=100_000)
    app = keywatch.attach(redis.Redis.from_url(server.url))
    for number, size in enumerate([30_000] * 10 + [200_000]):
        server.client.set(number, b"x" * size)
        keywatch.cool(str(number), LONG)
        assert len(app.get(str(number))) == size
    assert len(keywatch.cache.replies) == 3
    assert 90_000 < keywatch.cache.bytes <= 100_000


def test_asyncio_callers_share_a_load_survive_a_cancelled_leader_and_read_their_writes(keywatch, server):
    async def main():
        async with keywatch.attach(redis.asyncio.Redis(port=server.port, decode_responses=True)) as app:
            await app.set("hot", "old")
            keywatch.cool("hot", LONG)
            readers = [asyncio.create_task(app.get("hot")) for _ in range(30)]
            await asyncio.sleep(0)
            readers[0].cancel(), readers[1].cancel()
            assert set(await asyncio.gather(*readers[2:])) == {"old"}
            assert calls(server) <= 2
            await app.pipeline().set("hot", "new").execute()
            assert await app.get("hot") == "new"
            server.client.hset(rules.RULES_KEY, "other", rules.encode(LONG, 2**50, 1))
            async with asyncio.timeout(30):
                while not keywatch.rule_for("other"):
                    await app.ping()

    asyncio.run(main())


def test_tracking_drops_a_reply_when_anyone_writes_and_when_it_is_cut_off(keywatch, start, flavour):
    server = start(Server(flavour=flavour))
    app = keywatch.attach(redis.Redis.from_url(server.url))
    keywatch.cool("hot", LONG, tracked_by=app)
    for value in (b"first", b"second"):
        wait_for(lambda: server.client.pubsub_numsub("__redis__:invalidate")[0][1])
        time.sleep(0.05)
        app.get("hot")
        server.client.set("hot", value)
        wait_for(lambda: app.get("hot") == value, 1.5)  # noqa: B023
        server.client.client_kill_filter(_type="pubsub")
        server.client.set("hot", "unheard")
        wait_for(lambda: app.get("hot") == b"unheard", 10)


def test_over_the_limit_a_read_gets_the_last_reply_then_the_fallback(app, keywatch, server):
    keywatch.cool("hot", Rule(per_second=0.001, fallback="busy", stale_seconds=600))
    assert {app.get("hot") for _ in range(20)} == {b"old"}
    assert calls(server) == 1
    assert app.set("hot", "new")
    assert app.get("hot") == b"busy"
    with pytest.raises(RateLimited, match=r"limited to 0\.001 reads a second"):
        app.strlen("hot")


def test_the_limit_lets_its_rate_through(app, keywatch, server):
    keywatch.cool("hot", Rule(per_second=50, stale_seconds=600))
    began = time.monotonic()
    while time.monotonic() < began + 0.5 or calls(server) < 55:
        app.get("hot")
    assert calls(server) <= 51 + 50 * (time.monotonic() - began)


def test_reads_go_to_a_replica_except_after_an_own_write_or_when_it_is_down(keywatch, start):
    group = start(Replicated())
    group.client.set("hot", "old")
    group.settle()
    app = keywatch.attach(redis.Redis.from_url(group.url), replicas=[group.replicas[0].connect()])
    keywatch.cool("hot", Rule(replicas=True, stale_seconds=600))
    assert (app.get("hot"), calls(group.replicas[0]), calls(group.primary)) == (b"old", 1, 0)
    keywatch.cool("other", Rule(replicas=True, stale_seconds=600))
    app.set("other", 1)
    assert (app.get("other"), calls(group.primary)) == (b"1", 1)
    group.replicas[0].kill()
    assert app.get("hot") == b"old"


def test_rules_in_redis_are_picked_up_and_dropped_and_strange_ones_ignored(app, keywatch, server):
    def in_force(key):
        return app.ping() and keywatch.rule_for(key)

    now = server.client.time()[0] * 1000
    stored = {b"\xff": rules.encode(LONG, now + 600_000, 1), "ended": rules.encode(LONG, now - 1, 2)}
    server.client.hset(rules.RULES_KEY, mapping={**stored, "junk": "[", "newer": '{"version": 2}'})
    assert wait_for(lambda: in_force(b"\xff")) == LONG
    assert not any(map(in_force, ["ended", "junk", "newer"]))
    server.client.hdel(rules.RULES_KEY, b"\xff")
    wait_for(lambda: not in_force(b"\xff"))


def test_a_rule_ends_on_time_though_redis_is_gone(app, keywatch, server):
    server.client.hset(rules.RULES_KEY, "hot", rules.encode(LONG, server.client.time()[0] * 1000 + 3000, 1))
    wait_for(lambda: app.ping() and keywatch.rule_for("hot"))
    server.kill()
    wait_for(lambda: not keywatch.rule_for("hot"))


def test_a_forked_child_starts_afresh_even_while_a_load_is_under_way(app, keywatch, server):
    keywatch.cool("hot", LONG)
    app.ping()
    server.client.client_pause(300)
    loading = threading.Thread(target=app.get, args=["hot"])
    loading.start()
    time.sleep(0.05)
    app.pipeline().get("counted in the parent")
    if not (child := os.fork()):
        try:
            assert app.get("hot") == b"old"
            assert list(keywatch.tally.take()[1]) == [b"hot"]
            app.hset(rules.RULES_KEY, "other", rules.encode(LONG, 2**50, 1))
            wait_for(lambda: app.ping() and keywatch.rule_for("other"))
            os._exit(0)
        finally:
            os._exit(1)
    loading.join()
    assert os.waitpid(child, 0)[1] == 0


def test_mistakes_are_named(app, keywatch, server):
    for mistake, words in [
        (lambda: keywatch.attach(app), "attached already"),
        (lambda: keywatch.attach(server.connect(db=1)), "the same db"),
        (lambda: keywatch.cool("hot", Rule(), tracked_by=app), "cache=True"),
        (lambda: Rule(stale_seconds=float("nan")), "above 0"),
        (lambda: Keywatch("keywatch.test", "token"), "must start with http"),
        (lambda: Keywatch("http://127.0.0.1:1"), "needs a token"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()


def test_django_redis_counts_and_cools_through_the_client_class(keywatch, server):
    from django_redis.cache import RedisCache

    options = {"CLIENT_CLASS": "keywatch_client.django.Client", "KEYWATCH": keywatch}
    one, another = (RedisCache(server.url, {"OPTIONS": options}) for _ in range(2))
    keywatch.cool(one.make_key("menu"), LONG)
    one.set("menu", ["soup"])
    assert [cache.get("menu") for cache in (one, another, one)] == [["soup"]] * 3
    another.set_many({"menu": ["pie"]})
    assert (one.get("menu"), calls(server)) == (["pie"], 2)
    assert keywatch.tally.take()[1] == {b":1:menu": {"SET": 2, "GET": 2, "": 2}}
