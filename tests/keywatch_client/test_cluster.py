import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio

from keywatch_client import AsyncStock, Keywatch, Outcome, Rule, Stock, rules
from lab.processes import wait_for
from tests.keywatch_client.conftest import calls

COPIES = Rule(copies=3, stale_seconds=600)


def connect(cluster, keywatch=None, module=redis):
    return (keywatch or Keywatch()).attach(module.RedisCluster(host="127.0.0.1", port=cluster.servers[0].port))


def copies_on(cluster):
    return [[node.client.get(name) for name in node.client.keys("keywatch:copy:*")] for node in cluster.servers]


@pytest.mark.parametrize("key", [b"hot", b"{tagged}:hot", b"odd}{}\xff"])
def test_copies_land_on_different_nodes_and_share_the_reads(cluster, keywatch, key):
    cluster.client.set(key, "old")
    app = connect(cluster, keywatch)
    keywatch.cool(key, COPIES)
    assert {app.get(key) for _ in range(300)} == {b"old"}
    assert all(calls(node) > 50 for node in cluster.servers)
    assert copies_on(cluster) == [[b"old"]] * 3


def test_a_write_goes_to_every_copy_and_so_does_a_delete(cluster, keywatch):
    app = connect(cluster, keywatch)
    keywatch.cool("hot", COPIES)
    app.set("hot", "first")
    assert copies_on(cluster) == [[b"first"]] * 3
    app.pipeline().set("hot", "second").execute()
    assert copies_on(cluster) == [[b"second"]] * 3
    app.delete("hot")
    assert (copies_on(cluster), app.get("hot")) == ([[]] * 3, None)


def test_a_copy_that_cannot_be_read_or_written_falls_back_to_the_original(cluster, keywatch):
    cluster.client.set("hot", "old")
    app = connect(cluster, keywatch)
    keywatch.cool("hot", COPIES)
    others = [node for node in cluster.servers if node is not cluster.owner_of(b"hot")]
    others[0].client.config_set("maxmemory", 1)
    others[1].client.execute_command("ACL SETUSER default -get")
    try:
        assert {app.get("hot") for _ in range(40)} == {b"old"}
    finally:
        others[0].client.config_set("maxmemory", 0)
        others[1].client.execute_command("ACL SETUSER default +get")


def test_the_bound_holds_through_both_layers_when_a_writer_bypasses_the_library(cluster):
    """If the cache started its own clock on reading a copy, values would live nearly twice as long."""
    rule, written_at = Rule(cache=True, copies=3, stale_seconds=0.15), [0.0]
    cluster.client.set("hot", 0)
    end = time.monotonic() + 2

    def write():
        while time.monotonic() < end:
            cluster.client.incr("hot")
            written_at.append(time.monotonic())
            time.sleep(0.003)

    def read(number):
        keywatch = Keywatch()
        keywatch.cool("hot", rule)
        app, seen = connect(cluster, keywatch), []
        while time.monotonic() < end:
            seen.append((time.monotonic(), int(app.get("hot"))))
            time.sleep(0.002 + number * 0.011)
        return seen

    with ThreadPoolExecutor(8) as pool:
        pool.submit(write)
        reads = [each for seen in pool.map(read, range(6)) for each in seen]
    ages = [began - written_at[value + 1] for began, value in reads if value + 1 < len(written_at)]
    assert rule.stale_seconds / 3 < max(ages) <= rule.stale_seconds + 0.002


def test_an_asyncio_cluster_client_follows_rules_and_sells_stock(cluster, keywatch):
    async def main():
        async with connect(cluster, keywatch, redis.asyncio) as app:
            cluster.client.hset(rules.RULES_KEY, "hot", rules.encode(COPIES, 2**50, 1))
            async with asyncio.timeout(30):
                while not keywatch.rule_for("hot"):
                    await app.get("other")
            await app.pipeline().set("hot", "new").execute()
            assert (await app.get("hot"), copies_on(cluster)) == (b"new", [[b"new"]] * 3)
            stock = AsyncStock(app, "sale")
            await stock.fill(5)
            outcomes = await asyncio.gather(*(stock.take(f"order {number}") for number in range(9)))
            assert (outcomes.count(Outcome.TAKEN), outcomes.count(Outcome.SOLD_OUT)) == (5, 4)

    asyncio.run(main())


def test_tracking_listens_on_the_node_that_has_the_key(cluster, keywatch):
    app = connect(cluster, keywatch)
    keywatch.cool("hot", Rule(cache=True, stale_seconds=600), tracked_by=app)
    wait_for(lambda: cluster.owner_of(b"hot").client.pubsub_numsub("__redis__:invalidate")[0][1])
    time.sleep(0.05)
    assert app.get("hot") is None
    cluster.client.set("hot", "new")
    wait_for(lambda: app.get("hot") == b"new", 1.5)


def test_a_rush_takes_exactly_the_stock_from_buckets_on_every_node(cluster):
    stock = Stock(cluster.client, "{sale}:1")
    assert stock.fill(101, buckets=6)
    assert not Stock(cluster.client, "{sale}:1").fill(500)
    assert [len(node.client.keys("keywatch:stock:*")) for node in cluster.servers] == [2, 2, 2]
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(stock.take, [f"order {number}" for number in range(160)]))
    assert (outcomes.count(Outcome.TAKEN), outcomes.count(Outcome.SOLD_OUT), stock.remaining()) == (101, 59, 0)
