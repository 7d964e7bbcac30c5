"""What a default scan costs the server's other clients."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import mean, median, quantiles

from bench.measure import row, scaled, timed
from keywatch.servers.target import Login
from lab.keyspaces import collection, load, small_keys
from lab.planted import OVER_A_LENGTH, PLANTED, SERVICES, plant, renamed_away
from lab.programs import SERVER_PACKAGES, redis_program
from lab.proxy import Proxy
from lab.servers import Cluster, Group, Replicated, Sentinelled, Server
from lab.site import KEYWATCH
from lab.strain import saturated
from scans.live.deployment import scan
from scans.live.options import Options

WINDOW_SECONDS = 3


def run() -> None:
    harm()
    planted()


def harm() -> None:
    # The 1M-element key is at full size at any scale.
    with Server("slowlog-log-slower-than 200", "slowlog-max-len 100000") as server:
        load(server, small_keys(scaled(1_000_000)))
        load(server, collection("zset", "leaderboard", 1_000_000))
        local = _share_and_slowest(server)
        _latency(server)
        _throughput(server)
        with Proxy(server.port, round_trip=0.02) as proxy:
            distant = timed([*KEYWATCH, "scan", proxy.url]).seconds
        measured = f"{distant:.1f} s against {local:.1f} s: {distant / local:.2f}x"
        row("default pace, 20 ms of round trip added", measured, "at most 1.5x", distant <= local * 1.5)


def _cpu(server: Server) -> float:
    info = server.client.info("cpu")
    return float(info["used_cpu_sys"] + info["used_cpu_user"])


def _share_and_slowest(server: Server) -> float:
    server.client.slowlog_reset()
    before = _cpu(server)
    seconds = timed([*KEYWATCH, "scan", server.url]).seconds
    share = (_cpu(server) - before) / seconds
    slowest = max((entry["duration"] for entry in server.client.slowlog_get(100_000)), default=200) / 1000
    row("default pace: share of the server's time", f"{share:.1%}", "at most 20%", share <= 0.2)
    row("default pace: slowest command, beside a 1M-element key", f"{slowest:.1f} ms", "under 5 ms", slowest < 5)
    return seconds


@contextmanager
def _running(command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            # Past its start-up, which costs this machine's CPU and not the server's.
            time.sleep(0.7)
            yield process
        finally:
            process.kill()


def _p99(server: Server, process: subprocess.Popen[bytes] | None = None) -> float:
    """Of a GET that is due every half millisecond. One that is late counts from when it was due."""
    waits: list[float] = []
    with socket.create_connection(server.address) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        due = answered = started = time.perf_counter()
        while answered < started + WINDOW_SECONDS and not (process and process.poll() is not None):
            due += 0.0005
            is_held_up = answered > due
            time.sleep(max(due - time.perf_counter(), 0))
            sent = time.perf_counter()
            client.sendall(b"GET absent\r\n")
            client.recv(16)
            answered = time.perf_counter()
            waits.append(answered - (due if is_held_up else sent))
    return quantiles(waits, n=100)[-1] * 1000


def _latency(server: Server) -> None:
    memkeys = [str(redis_program("redis-cli")), "-p", str(server.port), "--memkeys", "--count", "1000"]
    rounds = []
    for _ in range(3):
        figures = [_p99(server)]
        for command in ([*KEYWATCH, "scan", server.url], memkeys):
            with _running(command) as process:
                figures.append(_p99(server, process))
        rounds.append(figures)
    idle, ours, theirs = map(median, zip(*rounds, strict=True))
    measured = f"{ours:.2f} ms; idle {idle:.2f} ms; under `redis-cli --memkeys --count 1000` {theirs:.2f} ms"
    row("another client's p99", measured, "idle + 1 ms, and below redis-cli", ours <= idle + 1 and ours < theirs)


def _throughput(server: Server) -> None:
    def rate() -> float:
        first, started = server.client.info("commandstats")["cmdstat_eval"]["calls"], time.perf_counter()
        time.sleep(WINDOW_SECONDS / 2)
        return (server.client.info("commandstats")["cmdstat_eval"]["calls"] - first) / (time.perf_counter() - started)

    alone, scanned = [], []
    with saturated(server):
        before, started = _cpu(server), time.perf_counter()
        for _ in range(8):
            alone.append(rate())
            with _running([*KEYWATCH, "scan", server.url]):
                scanned.append(rate())
        cpu = (_cpu(server) - before) / (time.perf_counter() - started)
    loss = 1 - mean(scanned) / mean(alone)
    row(f"throughput of a server at {cpu:.0%} CPU", f"{loss:.1%} lower", "at most 5% lower", loss <= 0.05)


def planted() -> None:
    hits = expected = deployments = 0

    def count(group: Group, keys: dict[bytes, tuple[str, int]], login: Login | None = None) -> None:
        nonlocal hits, expected, deployments
        with group:
            load(group, [*small_keys(3000), *plant()])
            report = scan(replace(group.target, login=login or group.target.login), Options())
        hits += len(keys.keys() & {key.name for key in report.big_keys})
        expected, deployments = expected + len(keys), deployments + 1

    for flavour in filter(lambda flavour: redis_program(flavour=flavour), SERVER_PACKAGES):
        for kind in (Server, Replicated, Sentinelled, Cluster):
            count(kind(flavour=flavour), PLANTED)
        count(Server("user reader on >p ~* +@read +@connection", flavour=flavour), PLANTED, Login("reader", "p"))
    for blocked in SERVICES.values():
        count(Server(*renamed_away(blocked)), OVER_A_LENGTH if "MEMORY" in blocked else PLANTED)
    row(f"planted keys found, on {deployments} deployments", f"{hits} of {expected}", "all", hits == expected)
