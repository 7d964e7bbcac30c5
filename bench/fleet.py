"""A fleet: scanning 200 servers through workers, scheduling 10,000, and what `keywatch serve` costs to have."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

import psutil

from bench.measure import row, scaled
from lab.deployment import Deployment
from lab.keyspaces import load, small_keys
from lab.postgres import postgres
from lab.processes import wait_for
from lab.servers import Server
from lab.site import Site

KEYS = 10_000
ROUNDS = 3
# Long enough for the workers to start, and for every chore to have run.
SETTLE_SECONDS = 20


def run() -> None:
    scanning()
    scheduling()
    serving()


def scanning() -> None:
    with ExitStack() as stack:
        # Idle servers wake ten times a second, and in life they are not on Keywatch's two cores.
        servers = [stack.enter_context(Server("hz 1")) for _ in range(scaled(200))]
        for server in servers:
            load(server, [*small_keys(KEYS - 1), ["SET", "big", "v" * 20_000]])
        with Site() as site:
            _scan_all(site, servers, "`keywatch serve`")
        with postgres() as url, Server() as broker, Deployment(url, broker.url) as site:
            for part in (["worker"], ["worker"], ["beat"]):
                site.add(*part)
            site.wait_for_health()
            _scan_all(site, servers, "PostgreSQL and two workers")


def _scan_all(site: Site, servers: list[Server], how: str) -> None:
    """At the default pace, from the first request to the last stored report."""
    token = site.token("admin", "admin")
    ids = [site.api(token, "instances", {"name": f"at {each.port}", "url": each.url})["id"] for each in servers]
    started = time.perf_counter()
    paths = [f"scans/{site.api(token, 'scans', {'instance': instance})['id']}" for instance in ids]
    for path in reversed(paths):
        scan = site.wait_for_state(token, path, "succeeded", "failed", seconds=600, every=0.5)
        assert (scan["complete"], scan["keys_scanned"], scan["big_key_count"]) == (True, KEYS, 1), scan
    seconds = time.perf_counter() - started
    row(f"{len(servers)} instances of {KEYS:,} keys, {how}", f"{seconds:.1f} s", "under 60 s", seconds < 60)


def scheduling() -> None:
    count = scaled(10_000)
    with postgres() as url, Server() as server:
        for name, variables in (("SQLite", {}), ("PostgreSQL", {"KEYWATCH_DATABASE_URL": url})):
            with tempfile.TemporaryDirectory() as home:
                command = [sys.executable, "-m", "bench._ticks", str(count), str(server.port)]
                found = json.loads(subprocess.check_output(command, env={"KEYWATCH_HOME": home, **variables}))
            measured = (
                f"{found['worst']:.2f} s at worst (most of it {found['slowest']}), {found['idle']:.2f} s with none due"
            )
            row(f"every chore in one tick, {count:,} instances due, {name}", measured, "under 1 s", found["worst"] < 1)
            row(f"claiming a job among {found['jobs']:,} that are due, {name}", f"{found['claim'] * 1000:.0f} ms")
            polled = f"{found['poll'] * 1000:.0f} ms, so {60 / found['poll']:,.0f} a minute for one worker"
            row(f"a worker's poll of one instance, {name}", polled)


def serving() -> None:
    fresh, existing = [], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        with Site() as site:
            fresh.append(_first_page(site, started))
            site.stop()
            started = time.perf_counter()
            site.start()
            existing.append(_first_page(site, started))
    for home, times in (("a fresh", fresh), ("an existing", existing)):
        row(
            f"`keywatch serve` to its first page, {home} home", f"{median(times):.1f} s", "under 5 s", median(times) < 5
        )
    with Site() as site:
        _first_page(site, 0)
        time.sleep(SETTLE_SECONDS)
        wait_for(lambda: site.get("/healthz"))
        family = [parent := psutil.Process(site.process.pid), *parent.children(recursive=True)]
        before = _cpu_seconds(family)
        time.sleep(10)
        cpu, memory = (_cpu_seconds(family) - before) / 10, [process.memory_full_info() for process in family]
    rss, pss = (sum(getattr(each, name) for each in memory) / 1e6 for name in ("rss", "pss"))
    what = f"`keywatch serve` idle, its {len(family)} processes together"
    row(f"{what}, as PSS (a shared page counts once)", f"{pss:.0f} MB", "under 400 MB", pss < 400)
    row(
        f"{what}, as RSS (a shared page counts in each)",
        f"{rss:.0f} MB; {cpu:.1%} of a core",
        "under 400 MB",
        rss < 400,
    )


def _first_page(site: Site, started: float) -> float:
    assert b"Log in" in site.get("/")
    return time.perf_counter() - started


def _cpu_seconds(family: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family)
