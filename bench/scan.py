"""How fast a scan is, beside redis-cli, and how much memory it takes."""

import json
import random
import string
from datetime import datetime
from statistics import median

from bench.measure import Run, peak_megabytes, row, scaled, timed
from lab.keyspaces import collection, load, small_keys
from lab.programs import redis_program
from lab.servers import Cluster, Group, Server
from lab.site import KEYWATCH, Site

ROUNDS = 3
KEYSTATS, MEMKEYS = ("--keystats", "--count", "1000"), ("--memkeys", "--count", "1000")


def keywatch(group: Group, *options: str) -> Run:
    run = timed([*KEYWATCH, "scan", group.url, "--json", *options])
    keys = sum(server.client.dbsize() for server in group.servers)
    assert json.loads(run.output)["keys_scanned"] == keys, "The scan missed keys."
    return run


def redis_cli(server: Server, *options: str) -> float:
    return timed([str(redis_program("redis-cli")), "-p", str(server.port), *options]).seconds


def run() -> None:
    tiny()
    standalone()
    worded()
    cluster()
    default_flags()


def tiny() -> None:
    with Server() as server:
        load(server, small_keys(1000))
        seconds = median(keywatch(server).seconds for _ in range(7))
        table = median(timed([*KEYWATCH, "scan", server.url]).seconds for _ in range(7))
        row("`keywatch scan` of 1,000 keys", f"{table:.2f} s; {seconds:.2f} s as JSON", "under 0.5 s", table < 0.5)


def standalone() -> None:
    count = scaled(5_000_000)
    with Server() as server:
        load(server, small_keys(count // 10))
        tenth = keywatch(server, "--pace", "full")
        load(server, small_keys(count))
        load(server, collection("zset", "leaderboard", scaled(1_000_000)))
        rounds = [
            (keywatch(server, "--pace", "full"), redis_cli(server, *KEYSTATS), redis_cli(server, *MEMKEYS))
            for _ in range(ROUNDS)
        ]
        ours, peak = median(run.seconds for run, *_ in rounds), max(run.peak_megabytes for run, *_ in rounds)
        row(f"`keywatch scan --pace full`, {count:,} keys", f"{ours:.1f} s")
        for place, (flags, target) in enumerate(((KEYSTATS, 2), (MEMKEYS, 1.5)), 1):
            theirs = median(each[place] for each in rounds)
            _against(f"`redis-cli {' '.join(flags)}`", ours, theirs, target)
        memory = f"{tenth.peak_megabytes:.0f} MB at {count // 10:,} keys, {peak:.0f} MB at {count:,}"
        row("the command's memory", memory, "under 200 MB, flat", peak < min(200, tenth.peak_megabytes * 1.2))
        _through_a_worker(server, ours)


def _through_a_worker(server: Server, command_seconds: float) -> None:
    with Site() as site:
        token = site.token("admin", "admin")
        instance = site.api(token, "instances", {"name": "bench", "url": server.url})["id"]
        times = []
        for _ in range(ROUNDS):
            started = site.api(token, "scans", {"instance": instance, "pace": "full"})
            ended = site.wait_for_state(token, f"scans/{started['id']}", "succeeded", seconds=600, every=1)
            first, last = (datetime.fromisoformat(ended[name]) for name in ("created_at", "finished_at"))
            times.append((last - first).total_seconds())
        seconds, peak = median(times), peak_megabytes(site.child("scans").pid)
    measured = f"{seconds:.1f} s ({seconds / command_seconds - 1:+.0%}), {peak:.0f} MB"
    row("the same through a worker, request to stored report", measured, "within 15%", seconds < command_seconds * 1.15)


def worded() -> None:
    """Names whose IDs have no telling form cost the most to sort into patterns."""
    count, chance = scaled(1_000_000), random.Random(1)

    def word() -> str:
        return "".join(chance.choices(string.ascii_lowercase, k=9))

    kinds = [lambda: f"user:{word()}:cart", lambda: f"mail:{word()}@example.com", lambda: b"id:" + chance.randbytes(16)]
    with Server() as server:
        load(server, (["SET", kinds[number % 3](), 1] for number in range(count)))
        rounds = [(keywatch(server, "--pace", "full").seconds, redis_cli(server, *KEYSTATS)) for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    row(f"`keywatch scan --pace full`, {count:,} keys with word, e-mail and binary IDs", f"{ours:.1f} s")
    _against(f"`redis-cli {' '.join(KEYSTATS)}`", ours, theirs, 2)


def cluster() -> None:
    count = scaled(3_000_000)
    with Cluster() as group:
        load(group, small_keys(count))
        rounds = [
            (keywatch(group, "--pace", "full").seconds, sum(redis_cli(node, *KEYSTATS) for node in group.primaries))
            for _ in range(ROUNDS)
        ]
    ours, theirs = map(median, zip(*rounds, strict=True))
    row(f"`keywatch scan --pace full`, 3 shards, {count:,} keys", f"{ours:.1f} s")
    _against("`redis-cli --keystats --count 1000` on each node in turn", ours, theirs, 2)


def default_flags() -> None:
    """On fewer keys, since redis-cli's defaults take minutes on the full set."""
    count = scaled(1_000_000)
    with Server() as server:
        load(server, small_keys(count))
        full, gentle = keywatch(server, "--pace", "full").seconds, keywatch(server).seconds
        row(f"`keywatch scan`, {count:,} keys", f"{gentle:.1f} s at the default pace, {full:.1f} s at full")
        for flag in ("--keystats", "--memkeys"):
            row(f"`redis-cli {flag}` with its defaults, the same keys", f"{redis_cli(server, flag):.1f} s")


def _against(peer: str, ours: float, theirs: float, target: float) -> None:
    row(peer, f"{theirs:.1f} s, so Keywatch is {theirs / ours:.2f}x", f"{target}x", theirs / ours >= target)
