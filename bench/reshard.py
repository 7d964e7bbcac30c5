"""Resharding through `keywatch serve` at full pace, beside a redis-py loop, and what it costs a library call."""

import multiprocessing
import random
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import psutil

from bench.measure import row, scaled
from bench.remedies import KEY, Bench, _moment, bench, compare
from keywatch_client import ShardedHash
from keywatch_client.sharding.layout import java_hash
from lab.servers import Server
from lab.values import fill

SHARDS = 64
CALLS = 2000


def by_hand(redis: Any) -> float:
    """One HSET for each shard of a page, which is the quickest way to write this loop. It verifies nothing."""
    started, cursor = time.perf_counter(), None
    while cursor != 0:
        cursor, page = redis.hscan(KEY, cursor or 0, count=500)
        groups: dict[int, dict[bytes, bytes]] = defaultdict(dict)
        for field, value in page.items():
            groups[java_hash(field) % SHARDS][field] = value
        pipeline = redis.pipeline(transaction=False)
        for shard, fields in groups.items():
            pipeline.hset(f"{KEY}:{shard}", mapping=fields)
        pipeline.execute()
    return time.perf_counter() - started


def by_hand_per_field(redis: Any) -> float:
    """As the guides write it."""
    started, cursor = time.perf_counter(), None
    while cursor != 0:
        cursor, page = redis.hscan(KEY, cursor or 0, count=500)
        pipeline = redis.pipeline(transaction=False)
        for field, value in page.items():
            pipeline.hset(f"{KEY}:{java_hash(field) % SHARDS}", field, value)
        pipeline.execute()
    return time.perf_counter() - started


def copy(on: Bench) -> tuple[float, float]:
    """Seconds until it awaits the cut-over, and seconds for that."""
    on.request("reshard", shards=SHARDS)
    on.redis.slowlog_reset()
    started = time.time()
    on.site.api(on.approver, f"{on.path}/approve", {})
    waiting = on.site.wait_for_state(on.dba, on.path, "awaiting_cutover", "failed", seconds=900, every=0.25)
    assert "and verified" in waiting["status"], waiting["status"]
    events = on.site.api(on.dba, f"{on.path}/events")["items"]
    copied = _moment(next(event["at"] for event in events if event["action"].endswith("awaiting_cutover"))) - started
    on.slowest["copy"] = max([1, *(entry["duration"] / 1000 for entry in on.redis.slowlog_get(10**6))])
    on.redis.slowlog_reset()
    started = time.time()
    on.site.api(on.approver, f"{on.path}/cutover", {})
    ended = on.site.wait_for_state(on.dba, on.path, "succeeded", seconds=900, every=0.25)
    on.slowest["cut-over"] = max([1, *(entry["duration"] / 1000 for entry in on.redis.slowlog_get(10**6))])
    return copied, _moment(ended["finished_at"]) - started


def traffic(server: Server, length: int, stopped: Any, results: Any) -> None:
    """Up to 1,000 calls a second on fields of the whole key, half of them writes."""
    views, longest, calls, errors = ShardedHash(server.connect(), KEY), 0.0, 0, 0
    views.hget("field:0")
    while not stopped.wait(0.001):
        field, started = f"field:{random.randrange(length)}", time.perf_counter()
        try:
            views.hset(field, calls) if calls % 2 else views.hget(field)
        except Exception:
            errors += 1
        longest, calls = max(longest, time.perf_counter() - started), calls + 1
    results.put((longest, calls, errors))


def online(on: Bench, length: int) -> tuple[float, float, int, int]:
    forking = multiprocessing.get_context("fork")
    stopped, results = forking.Event(), forking.Queue()
    client = forking.Process(target=traffic, args=[on.server, length, stopped, results], daemon=True)
    client.start()
    on.request("reshard", shards=SHARDS, online=True)
    processes = psutil.Process(on.server.process.pid), on.site.child("remedies")
    before = [sum(each.cpu_times()[:2]) for each in processes]
    seconds = on.step("approve", "online")
    stopped.set()
    server, worker = (sum(each.cpu_times()[:2]) - then for each, then in zip(processes, before, strict=True))
    row(f"CPU of an online reshard of {length:,} fields", f"server {server:.1f} s, worker {worker:.1f} s")
    return seconds, *results.get()


def moves(length: int, rounds: int, ways: tuple[str, ...] = ("online", "copy", "loop", "grouped")) -> None:
    with bench() as on:
        steps: dict[str, Callable[[], Any]] = {
            "online": lambda: online(on, length),
            "copy": lambda: copy(on),
            "loop": lambda: by_hand_per_field(on.redis),
            "grouped": lambda: by_hand(on.redis),
        }
        results = defaultdict(list)
        on.slowest.clear()
        for way in ways * rounds:
            fill(on.redis, KEY, "hash", length)
            results[way].append(steps[way]())
            assert sum(on.redis.hlen(f"{KEY}:{shard}") for shard in range(SHARDS)) == length
            on.redis.flushall()
        _report(on, length, results)


def _report(on: Bench, length: int, results: dict[str, list[Any]]) -> None:
    for way in {"online", "copy"} & {*results}:
        what, times = f"{way} reshard of {length:,} fields, verified", [each[0] for each in results[way]]
        if "loop" in results:
            compare(what, times, results["loop"], "the loop", 2)
        else:
            row(what, f"{median(times):.2f} s")
    for way, what in (("loop", "the loop"), ("grouped", "the loop with one HSET for each shard of a page")):
        if way in results:
            row(f"{what}, {length:,} fields, not verified", f"{median(results[way]):.2f} s")
    if "copy" in results:
        row("the cut-over, with its backup and two comparisons", f"{median(each[1] for each in results['copy']):.2f} s")
    if "online" in results:
        _, stalls, calls, errors = zip(*results["online"], strict=True)
        measured = f"{max(stalls) * 1000:.1f} ms, {sum(errors)} errors in {sum(calls):,} calls"
        row("longest library call during the move", measured, "under 50 ms", max(stalls) < 0.05 and not sum(errors))
    if on.slowest:
        on.report_limits(f"{length:,} fields")


def one_field() -> None:
    with bench() as on:
        redis, views = on.redis, ShardedHash(on.redis, KEY)
        for name in (KEY, "plain"):
            fill(redis, name, "hash", 10_000)
        on.fix("", "reshard", shards=SHARDS, online=True)
        fields = [f"field:{number}" for number in range(CALLS)]
        pairs = {
            "hget": (views.hget, lambda field: redis.hget("plain", field)),
            "hset": (lambda field: views.hset(field, 1), lambda field: redis.hset("plain", field, 1)),
            "hincrby": (views.hincrby, lambda field: redis.hincrby("plain", field)),
        }
        for name, pair in pairs.items():
            rounds = [[_each(call, fields) for call in pair] for _ in range(15)]
            ours, plain = map(median, zip(*rounds, strict=True))
            measured = f"{ours * 1e6:.0f} µs against {plain * 1e6:.0f} µs: {ours / plain - 1:+.0%}"
            row(f"`{name}` outside a move", measured, "within 25%", ours < 1.25 * plain)


def _each(call: Callable[[str], Any], fields: list[str]) -> float:
    started = time.perf_counter()
    for field in fields:
        call(field)
    return (time.perf_counter() - started) / len(fields)


def one_million() -> None:
    moves(scaled(1_000_000), 3)


def ten_million() -> None:
    moves(scaled(10_000_000), 1)


def run() -> None:
    one_field()
    one_million()
    ten_million()
