"""1M findings as CSV and as JSON, over HTTP from both databases, and the web server's memory meanwhile."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import requests

from bench.measure import row, scaled
from lab.postgres import postgres
from lab.site import Site

INSTANCES = 1000
# Room for one batch of rows and the database driver's buffers.
FLAT_MEGABYTES = 30
_RECORD_MARKS = {"csv": b"\r\n", "json": b'"instance_name"'}


def run() -> None:
    _measure("SQLite")
    with postgres() as url:
        _measure("PostgreSQL", KEYWATCH_DATABASE_URL=url)


def _measure(database: str, **variables: str) -> None:
    with Site(**variables) as site:
        site.stop()
        token = site.run("user", "add", "chief", "--role", "admin", "--token").split()[-1]
        fill = f"from lab.large_fleet import fill; fill({scaled(INSTANCES)}, days=5)"
        subprocess.run([sys.executable, "-c", fill], env=site.variables, cwd=Path(__file__).parent.parent, check=True)
        site.start("web")
        expected = site.api(token, "findings?state=all&limit=1")["count"]
        for suffix in _RECORD_MARKS:
            _download(site, token, suffix, database, expected)


def _download(site: Site, token: str, suffix: str, database: str, expected: int) -> None:
    session, mark = requests.Session(), _RECORD_MARKS[suffix]
    session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
    parent = psutil.Process(site.process.pid)
    processes = [parent, *parent.children(recursive=True)]

    def megabytes() -> float:
        return float(sum(process.memory_info().rss for process in processes) / 1e6)

    before = peak = megabytes()
    started, size, marks, tail = time.perf_counter(), 0, 0, b""
    with session.get(f"{site.url}/api/v1/findings.{suffix}?state=all", stream=True) as response:
        response.raise_for_status()
        for chunk in response.iter_content(1024**2):
            marks, tail = marks + (tail + chunk).count(mark), (tail + chunk)[1 - len(mark) :]
            size, peak = size + len(chunk), max(peak, megabytes())
    records, seconds = marks - (suffix == "csv"), time.perf_counter() - started
    if records != expected:
        raise RuntimeError(f"The {suffix} file has {records:,} findings, and the list counts {expected:,}.")
    measured = f"{size / 1e6:,.0f} MB in {seconds:.0f} s; the server grew by {peak - before:.0f} MB"
    what = f"{suffix.upper()} of {records:,} findings, {database}"
    row(what, measured, f"under {FLAT_MEGABYTES} MB", peak - before < FLAT_MEGABYTES)
