"""Every page and API list with 1,000 instances, 1M findings and a year of history, over HTTP.

The pages are found by following links, sorts and filters, as a site admin and as a DBA of the largest team.
"""

import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from bench.measure import row, scaled
from lab.accessibility import CHARTS_DRAWN
from lab.browser import log_in, open_page
from lab.crawl import crawl, path_shape, shape
from lab.postgres import postgres
from lab.site import Site
from lab.tour import furnished, html_of, visitor

INSTANCES, ADDRESSES_EACH, ROUNDS, LIMIT_MS = 1000, 2, 10, 200
# The invented fleet's first instance, and so its largest, follows the real one.
LARGEST = 2
STARTS = [
    "/admin/",
    f"/admin/scans/instance/{LARGEST}/",
    "/admin/scans/instance/1/",
    "/admin/scans/finding/?q=profile",
    "/admin/scans/finding/?q=nowhere",
    "/admin/scans/finding/?type=stream&sort=newest",
    "/admin/scans/finding/?state=all&sort=size",
    "/admin/scans/finding/?since=1",
    "/admin/scans/finding/?assignee=me",
    "/admin/scans/findinggroup/?q=profile&sort=size",
    "/admin/keywatch/auditevent/?q=nowhere",
]

Times = dict[str, list[float]]


@contextmanager
def large_site(**variables: str) -> Iterator[Site]:
    """Only its web server runs, since the invented instances cannot be reached."""
    with Site(**variables) as site:
        with furnished(site):
            site.stop()
        fill = [sys.executable, "-m", "lab.large_fleet", str(scaled(INSTANCES))]
        subprocess.run(fill, env=site.variables, cwd=Path(__file__).parent.parent, check=True)
        site.start("web")
        yield site


def time_pages(site: Site, session: requests.Session, times: Times) -> list[str]:
    """Returns the pages that have charts."""
    charted = {}

    def fetch(url: str) -> str:
        response = session.get(site.url + url, stream=True)
        page = "" if response.status_code == 404 and url in STARTS else html_of(response)
        if 'class="chart"' in page:
            charted.setdefault(path_shape(url), url)
        return page

    for url in crawl(fetch, STARTS, each=ADDRESSES_EACH):
        times[shape(url)] += _milliseconds(session, site.url + url)
    return list(charted.values())


def time_api(site: Site, token: str, times: Times) -> None:
    session = requests.Session()
    session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
    calls = ["/metrics"]
    for path, methods in site.api(token, "openapi.json")["paths"].items():
        if "get" in methods and "." not in path:
            url = re.sub(r"\{pk}", str(LARGEST), path)
            names = {parameter["name"]: parameter for parameter in methods["get"].get("parameters", [])}
            calls += [url, *[f"{url}?instance={LARGEST}"] * ("instance" in names)]
            calls += [f"{url}?{name}=profile" for name in ("q", "search") if name in names]
    for url in calls:
        if session.get(site.url + url).ok:
            times[shape(url)] += _milliseconds(session, site.url + url)


def time_charts(site: Site, name: str, password: str, urls: list[str]) -> Times:
    """From the start of navigation, with Plotly's script in the browser's cache."""
    times: Times = defaultdict(list)
    with open_page() as (page, _):
        log_in(page, site.url, name, password)
        for url in [urls[0], *urls * 3]:
            page.goto(site.url + url, wait_until="commit")
            drawn = page.wait_for_function(
                f"() => document.readyState != 'loading' && {CHARTS_DRAWN} && performance.now()"
            )
            times[path_shape(url)].append(drawn.json_value())
    return {url: each[-3:] for url, each in times.items()}


def _milliseconds(session: requests.Session, url: str) -> list[float]:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        session.get(url).raise_for_status()
        times.append((time.perf_counter() - started) * 1000)
    return times


def _report(what: str, times: Times) -> None:
    p95 = {url: statistics.quantiles(each, n=20, method="inclusive")[-1] for url, each in times.items()}
    worst = sorted(p95, key=lambda url: -p95[url])
    over = [url for url in worst if p95[url] >= LIMIT_MS]
    summary = f"{len(p95)} kinds, {len(over)} over; median {statistics.median(p95.values()):.0f} ms"
    row(f"p95 of {what}", f"{summary}, worst {p95[worst[0]]:.0f} ms", f"each under {LIMIT_MS} ms", not over)
    for url in over or worst[:3]:
        row(f"  {url}", f"{p95[url]:.0f} ms")


def measure(site: Site, database: str) -> None:
    pages: Times = defaultdict(list)
    calls: Times = defaultdict(list)
    for name, *role in (("member", "dba", "--team", "search"), ("chief", "admin")):
        password = site.password(name, *role)
        charted = time_pages(site, visitor(site, name, password), pages)
        time_api(site, site.token(name, *role), calls)
    _report(f"pages on {database}", pages)
    _report(f"API calls on {database}", calls)
    drawn = {url: statistics.median(each) for url, each in time_charts(site, name, password, charted).items()}
    slowest = max(drawn, key=lambda url: drawn[url])
    measured = f"{len(drawn)} pages; median {statistics.median(drawn.values()):.0f} ms, worst {drawn[slowest]:.0f} ms"
    row(f"charts drawn, on {database}", f"{measured} ({slowest})", "under 1 s", drawn[slowest] < 1000)


def on_sqlite() -> None:
    with large_site() as site:
        measure(site, "SQLite")


def on_postgres() -> None:
    with postgres() as url, large_site(KEYWATCH_DATABASE_URL=url) as site:
        measure(site, "PostgreSQL")


def run() -> None:
    on_sqlite()
    on_postgres()
