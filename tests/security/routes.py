"""Every route that Keywatch serves, what routes.txt says of it, and how to call it."""

import json
import re
from pathlib import Path
from string import Template
from typing import NamedTuple

from django.contrib import admin
from django.urls import get_resolver

from keywatch.api import api

# Each may do all that those before it may.
LEVELS = ["anyone", "login", "viewer", "dba", "approver", "admin", "site", "nobody"]
# Which of the world's rows an ID in a path stands for, by the word before it.
ROWS = {
    **{
        name: name
        for name in [
            "instance",
            "scan",
            "finding",
            "remediation",
            "cleanup",
            "credential",
            "environment",
            "destination",
        ]
    },
    **{
        name: name
        for name in ["delivery", "pattern", "team", "user", "membership", "token", "report-token", "inspection"]
    },
    "watche": "watch",
    "hot": "watch",
    "inspect": "inspection",
    "application": "report-token",
    "role": "membership",
    "deliverie": "delivery",
    "findinggroup": "group",
    "finding-group": "group",
    "from": "remediation",
    "standingapproval": "standing",
    "standing-approval": "standing",
    "apitoken": "token",
    "auditevent": "event",
    "instancetrend": "instance",
    "policy": "policy",
    "setup": "team",
}
EXAMPLES = {
    "^$": "/",
    "admin/(?P#.*)$": "/admin/no/such/page/",
    "admin/^(?P#console|remediation|scans|auth|keywatch)/$": "/admin/scans/",
    "admin/r/#": "/admin/r/$instance_type/$instance/",
    "admin/r/#/#/": "/admin/r/$instance_type/$instance/",
    "api/v1/findings/#/what-if": "/api/v1/findings/$hot_finding/what-if",
    "api/v1/policies/#": "/api/v1/policies/production",
}


class Route(NamedTuple):
    # GET or POST for a page, an HTTP method for the API, or an admin action's name.
    verb: str
    path: str

    def url(self, ids):
        def fill(match):
            return f"{match[1]}/{ids[ROWS[match[1].removesuffix('s')]]}"

        if self.path in EXAMPLES:
            return Template(EXAMPLES[self.path]).substitute(ids)
        return "/" + re.sub(r"([\w-]+)/#", fill, self.path)


class Entry(NamedTuple):
    level: str
    # JSON for the API, or a query string.
    extra: str

    def filled(self, values):
        return Template(self.extra).substitute(values)


def served():
    pages = {re.sub(r"<[^>]+>", "#", path) for path in _paths(get_resolver().url_patterns)}
    calls = {
        Route(method.upper(), re.sub(r"\{\w+\}", "#", path[1:]))
        for path, operations in api.get_openapi_schema()["paths"].items()
        for method in operations
    }
    pages -= {call.path for call in calls}
    actions = {
        Route(name, f"admin/{model._meta.app_label}/{model._meta.model_name}/")
        for model, page in admin.site._registry.items()
        for _, name, _ in page._get_base_actions()
        if name != "delete_selected"
    }
    return {Route(verb, path) for path in pages for verb in ("GET", "POST")} | calls | actions


def listed():
    entries, prefix = {}, ""
    for line in filter(None, Path(__file__).with_name("routes.txt").read_text().splitlines()):
        if line.startswith("["):
            prefix = line.strip("[]")
        elif not line.startswith(";"):
            for level, rest in _expand(*line.split(maxsplit=1)):
                words, _, extra = rest.partition(" = ")
                for verbs, _, path in (word.rpartition(":") for word in words.split()):
                    for verb in (verbs or ("GET" if prefix == "api/v1/" else "GET,POST")).split(","):
                        entries[Route(verb, prefix + path.removeprefix("."))] = Entry(level, extra)
    return entries


def _expand(level, rest):
    if level != "stock":
        return [(level, rest)]
    view, edit = rest.split()
    return [(view, ". GET:#/change/"), (edit, "add/ POST:#/change/ #/delete/"), ("moved", "#/ #/history/")]


def send(client, route, entry, ids):
    url, extra = route.url(ids), entry.filled(ids)
    if route.verb == "GET":
        return client.get(f"{url}?{extra}")
    if url.startswith("/api/"):
        return client.generic(route.verb, url, json.dumps(json.loads(extra or "{}")), "application/json")
    if route.verb == "POST":
        return client.post(f"{url}?{extra}", {"post": "yes"})
    chosen = re.sub(r"\D", "", Route("", f"{route.path}#").url(ids))
    return client.post(url, {"action": route.verb, "index": 0, "_selected_action": chosen})


def _paths(patterns, prefix=""):
    for each in patterns:
        if hasattr(each, "url_patterns"):
            yield from _paths(each.url_patterns, prefix + str(each.pattern))
        else:
            yield prefix + str(each.pattern)
