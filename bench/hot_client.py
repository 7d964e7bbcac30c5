"""What keywatch_client costs an application, and what a local cache saves."""

import multiprocessing
import time
from statistics import median
from typing import Any

import redis

from bench.measure import row, scaled
from keywatch_client import Keywatch, Rule, rules
from keywatch_client.reporting import Tally
from lab.servers import Server
from lab.traffic import zipf

PROCESSES, SECONDS, KEY = 3, 5, "config:home"


def run() -> None:
    _counting()
    _local_cache()


def _each_call(call: Any, names: list[str]) -> float:
    """Microseconds, with the loop."""
    began = time.perf_counter()
    for name in names:
        call("GET", name)
    return (time.perf_counter() - began) / len(names) * 1e6


def _counting() -> None:
    draws = zipf(scaled(1_000_000), scaled(1_000_000))
    # The hook is timed around a client that sends nothing, since a round trip would drown it.
    mute = type("Mute", (redis.Redis,), {"execute_command": lambda *arguments, **options: None})
    hooked, plain = Keywatch(poll_seconds=3600).attach(mute()), mute()
    # Its first look for rules finds it idle, and sends nothing.
    time.sleep(0.5)

    def timing(call: Any) -> float:
        # Names are made afresh, so that none has its hash worked out already.
        return median(_each_call(call, [name.decode() for name in draws]) for _ in range(5))

    counting = timing(Tally().count)
    row("counting in the library", f"{counting:.2f} µs a call", "under 1 µs", counting < 1)
    row(
        "all that the library adds to a call",
        f"{timing(hooked.execute_command) - timing(plain.execute_command):.2f} µs",
    )


def _local_cache() -> None:
    with Server() as server, multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        server.client.set(KEY, "x" * 1000)

        def spell(processes: int, attach: bool) -> tuple[float, float]:
            """Reads a second: in all, and those that reached Redis."""
            before = _gets(server)
            reads = sum(pool.starmap(_read_flat_out, [(server.port, attach)] * processes, 1))
            return reads / SECONDS, (_gets(server) - before) / SECONDS

        (plain, reaching), (alone, _) = spell(PROCESSES, False), spell(1, False)
        # What the remedy writes.
        server.client.hset(rules.RULES_KEY, KEY, rules.encode(Rule(cache=True), int(time.time() + 600) * 1000, 1))
        (cached, left), (cached_alone, _) = spell(PROCESSES, True), spell(1, True)
    measured = f"{reaching:,.0f} to {left:,.1f} a second, {1 - left / reaching:.2%} fewer"
    row(
        f"`cache_locally`: reads that reach Redis from {PROCESSES} processes",
        measured,
        "99% fewer",
        left < reaching / 100,
    )
    for what, slow, fast in ((f"{PROCESSES} processes", plain, cached), ("one process", alone, cached_alone)):
        measured = f"{fast:,.0f} against {slow:,.0f} a second, {fast / slow:.0f}x"
        row(f"`cache_locally`: reads by {what}, against redis-py's GET", measured, "20x", fast >= 20 * slow)


def _gets(server: Server) -> int:
    return server.client.info("commandstats").get("cmdstat_get", {}).get("calls", 0)


def _read_flat_out(port: int, attach: bool) -> int:
    with redis.Redis(port=port) as client:
        if attach:
            keywatch = Keywatch()
            keywatch.attach(client)
            while not keywatch.rule_for(KEY):
                client.ping()
        reads, end = 0, time.monotonic() + SECONDS
        while time.monotonic() < end:
            for _ in range(100):
                client.get(KEY)
            reads += 100
    return reads
