import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.retry import Retry

from keywatch_client import AsyncWarmValue, Outcome, Stock, WarmValue
from lab.processes import wait_for
from lab.servers import Server


def test_an_order_takes_one_unit_however_often_it_asks_and_can_give_it_back(start, flavour):
    stock = Stock(start(Server(flavour=flavour)).client, "sale")
    stock.fill(1)
    assert [stock.take("a"), stock.take("a"), stock.take("b")] == [Outcome.TAKEN, Outcome.TAKEN, Outcome.SOLD_OUT]
    assert [stock.give_back("b"), stock.give_back("a"), stock.give_back("a")] == [False, True, False]
    assert (bool(stock.take("b")), bool(stock.take("c"))) == (True, False)


def test_a_lost_reply_is_unknown_and_asking_again_settles_it(server):
    impatient = redis.Redis(port=server.port, socket_timeout=0.5, retry=Retry(NoBackoff(), 0))
    stock = Stock(impatient, "sale")
    stock.fill(10)
    server.freeze()
    assert stock.take("order") is Outcome.UNKNOWN
    assert stock.remaining() is None
    server.thaw()
    wait_for(lambda: stock.remaining() == 9)
    assert (stock.take("order"), stock.remaining()) == (Outcome.TAKEN, 9)


def test_a_missing_bucket_is_never_taken_for_an_empty_one_or_filled_again(server):
    stock = Stock(server.client, "sale")
    stock.fill(2, buckets=2)
    server.client.delete(server.client.keys("keywatch:stock:*")[0])
    assert not stock.fill(2, buckets=2)
    assert [stock.take("a"), stock.take("b"), stock.remaining()] == [Outcome.TAKEN, Outcome.UNKNOWN, None]


def test_stock_that_was_never_filled_says_so(server):
    server.client.set("plain", 5)
    for name in ("sale", "plain"):
        with pytest.raises(LookupError, match="Call fill"):
            Stock(server.client, name).take("order")


def test_one_caller_rebuilds_while_the_others_get_the_old_value(start, flavour):
    client, building, may_finish = start(Server(flavour=flavour)).client, threading.Event(), threading.Event()

    def build():
        assert not building.is_set()
        building.set()
        may_finish.wait()
        return "new"

    WarmValue(client, "home", lambda: "old", 0.01).warm()
    time.sleep(0.02)
    value = WarmValue(client, "home", build, 600, build_seconds=600)
    with ThreadPoolExecutor() as pool:
        builder = pool.submit(value.get)
        building.wait()
        others = {value.get() for _ in range(10)}
        may_finish.set()
    assert (others, builder.result(), value.get(), client.ttl("home")) == ({b"old"}, b"new", b"new", -1)


def test_a_failed_build_serves_the_old_value_or_raises_if_there_is_none(server):
    failing = WarmValue(server.client, "home", lambda: 1 / 0, 600)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            failing.get()
    WarmValue(server.client, "home", lambda: "old", 0.001).warm()
    time.sleep(0.01)
    assert failing.get() == b"old"


def test_a_builder_that_ran_over_does_not_overwrite_its_successor(server):
    def slow():
        time.sleep(0.03)
        assert successor.get() == b"newer"
        return "older"

    successor = WarmValue(server.client, "home", lambda: "newer", 600)
    WarmValue(server.client, "home", slow, 600, build_seconds=0.01).get()
    assert successor.get() == b"newer"


def test_from_cold_asyncio_callers_wait_for_one_build(server):
    builds = []

    async def build():
        builds.append(await asyncio.sleep(0.05))
        return b"built"

    async def main():
        async with redis.asyncio.Redis(port=server.port) as client:
            value = AsyncWarmValue(client, "home", build, 600, build_seconds=600)
            return await asyncio.gather(*(value.get() for _ in range(20)))

    assert (set(asyncio.run(main())), len(builds)) == ({b"built"}, 1)
