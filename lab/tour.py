"""A Keywatch in which every kind of page has something to show."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests

from lab.demo import shop_in
from lab.keyspaces import load, shop
from lab.servers import Server
from lab.site import Site


@contextmanager
def furnished(site: Site) -> Iterator[None]:
    """The demo's shop, with a second scan, an inspection, a finished remedy and a plan to reshard."""
    with Server() as redis:
        load(redis, shop(20_000))
        with shop_in(site, redis):
            dba, admin = site.token("dba", "dba"), site.token("admin", "admin")
        where = {"instance": 1, "db": 0}

        def finish(call: str, body: dict[str, Any]) -> None:
            site.wait_for_state(dba, f"{call}/{site.api(dba, call, body)['id']}", "succeeded")

        finish("inspections", {**where, "key": "cart:4711"})
        trim = {"key": "queue:emails:failed", "action": "trim", "params": {"keep": 50_000, "newest": "tail"}}
        trimming = site.api(dba, "remediations", {**where, **trim, "reason": "Older failures were resent."})["id"]
        site.api(admin, f"remediations/{trimming}/approve", {})
        site.wait_for_state(dba, f"remediations/{trimming}", "succeeded")
        reshard = {"key": "product:views", "action": "reshard", "params": {"shards": 64}}
        site.api(dba, "remediations", {**where, **reshard, "reason": "It is read whole every minute."})
        finish("scans", {"instance": 1, "pace": "full"})
        yield


def visitor(site: Site, name: str, password: str) -> requests.Session:
    """Logged in."""
    session, login = requests.Session(), f"{site.url}/admin/login/"
    session.trust_env = False
    session.get(login)
    form = {"username": name, "password": password, "csrfmiddlewaretoken": session.cookies["csrftoken"]}
    session.post(login, form).raise_for_status()
    return session


def html_of(response: requests.Response) -> str:
    """Empty for a download, which is left unread."""
    with response:
        response.raise_for_status()
        is_page = "html" in response.headers.get("Content-Type", "") and "Content-Disposition" not in response.headers
        return response.text if is_page else ""
