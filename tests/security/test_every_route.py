"""Every URL, admin action and API call, against every role, another team and no login."""

import re
from collections import Counter
from urllib.parse import urlencode

import pytest
from django.db import connection
from django.template.response import TemplateResponse
from django.test import Client
from django.utils import timezone
from ninja import Schema

from keywatch.access.accounts import add_user
from keywatch.access.models import Role
from keywatch.access.tokens import issue_token, user_with_token
from keywatch.refusals import Forbidden
from tests.security import routes
from tests.security.routes import LEVELS
from tests.security.world import rolled_back

MARKER = "xyzzy"
APPS = ("keywatch", "scans", "remediation", "console")
# Rows that belong to no team.
SHARED = re.compile("environment|polic")


def client_of(user):
    client = Client(raise_request_exception=False)
    if user:
        client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {(token := issue_token(user, 'test'))}"
        client.force_login(user_with_token(token))
    return client


def body_of(response):
    return (b"".join(response.streaming_content) if response.streaming else response.content).decode(errors="replace")


def test_every_route_is_listed_and_no_other():
    served, listed = routes.served(), routes.listed().keys()
    assert (sorted(served - listed), sorted(listed - served)) == ([], []), "Add or remove these in routes.txt."


def test_no_two_schemas_of_the_api_share_a_name():
    """The API's description would show one of them in place of the other."""

    def descendants(schema):
        return {each for child in schema.__subclasses__() for each in (child, *descendants(child))}

    routes.served()
    own = {(each.__module__, each.__name__) for each in descendants(Schema) if each.__module__.startswith(APPS)}
    assert [name for name, times in Counter(name for _, name in own).items() if times > 1] == []


@pytest.mark.parametrize("part", ["admin/scans/", "api/", ""], ids=["scans", "api", "rest"])
def test_each_role_may_use_what_is_listed_for_it_and_nothing_else(team, monkeypatch, part):
    ids, people = team(MARKER)
    people |= {"site": add_user("root", Role.ADMIN), "outsider": add_user("outsider", Role.ADMIN, "elsewhere")}
    clients = {name: client_of(user) for name, user in {"anyone": None, **people}.items()}
    forbidden, writes, wrong = [], [], []

    def note_writes(execute, sql, *arguments):
        writes.extend(re.findall(r"^(?:INSERT|UPDATE|DELETE).{0,50}", sql))
        return execute(sql, *arguments)

    draw = TemplateResponse.rendered_content.fget
    # Drawing is most of a page's time, and what is drawn for those who are let in is not this test's business.
    monkeypatch.setattr(TemplateResponse, "rendered_content", property(lambda page: draw(page) if is_stranger else ""))
    monkeypatch.setattr(Forbidden, "__init__", lambda self, sentence: forbidden.append(sentence))

    for route, entry in routes.listed().items():
        if next(start for start in ("admin/scans/", "api/", "") if route.path.startswith(start)) != part:
            continue
        for name, client in clients.items():
            cookies, forbidden[:], writes[:], is_stranger = client.cookies.copy(), [], [], name == "outsider"
            with rolled_back(), connection.execute_wrapper(note_writes):
                response = routes.send(client, route, entry, ids)
                text = body_of(response)
            client.cookies = type(client.cookies)({key: each.value for key, each in cookies.items()})
            if fault := judge(route, entry, name, response, text, writes, bool(forbidden)):
                wrong.append(f"{route.verb} {route.path} as {name}: {fault} ({response.status_code})")
    assert not wrong, "\n".join(wrong)


def judge(route, entry, name, response, text, writes, was_forbidden):
    status, location = response.status_code, response.headers.get("Location", "")
    if status >= 500 and route.path != "healthz":
        return "it crashed"
    if name in ("anyone", "outsider") and MARKER in text.lower() and "$marker" not in entry.extra:
        return "it shows the team's text"
    if entry.level == "moved" or status == 405:
        return "it does something" * (bool(writes) or status not in (302, 403, 404, 405))
    names_the_team = ("#" in route.path or "$" in entry.extra or route.verb.islower()) and not SHARED.search(route.path)
    level = name if name != "outsider" else "login" if names_the_team else "admin"
    # Django answers a row that is out of sight with a message on the first page.
    is_turned_away = location.startswith("/admin/login/") or (
        location == "/admin/" and re.search("#|logout", route.path)
    )
    is_refused = was_forbidden or status in (401, 403, 404) or bool(is_turned_away)

    if LEVELS.index(level) >= LEVELS.index(entry.level):
        return "it is refused" * (is_refused or status == 422)
    # An action finds no row to act on, and a body names a team or a row that does not exist as far as one can see.
    is_refused |= route.verb.islower() or (status == 400 and name == "outsider" and "$" in entry.extra)
    return f"it writes: {writes[0]}" if writes else "it is allowed" * (not is_refused)


def test_nothing_that_one_team_sees_depends_on_another_teams_data(team, monkeypatch):
    """Pages, charts, counts, filters, searches, history, exports and metrics are the same with it and without it."""
    own, people = team("plugh")
    client, listed = client_of(people["admin"]), routes.listed()

    def look(theirs):
        pages = {}
        for route, entry in listed.items():
            if route.verb == "GET" and "logout" not in route.path and entry.level in LEVELS[1:-2]:
                url = route.url(own)
                pages[url] = read(f"{url}?{entry.filled(own)}")
                if "#" not in route.path and entry.level != "login" and not route.path.endswith("add/"):
                    pages |= {f"{url}?{query}": read(f"{url}?{query}") for query in probes(theirs)}
                elif route.url(theirs) != url:
                    pages[f"their {route.path}"] = read(route.url(theirs))
        for field in (
            "remediation.remediation.instance",
            "remediation.remediation.requested_by",
            "scans.instance.team",
        ):
            query = urlencode(dict(zip(["app_label", "model_name", "field_name"], field.split("."), strict=True)))
            pages[field] = read(f"/admin/autocomplete/?{query}")
        return pages

    def read(url):
        response = client.get(url)
        client.cookies.pop("messages", None)
        assert response.status_code < 500, url
        return f"{response.status_code} {response.headers.get('Location')} {PASSING.sub('', body_of(response))}"

    with rolled_back():
        theirs, _ = team(MARKER)
        monkeypatch.setattr(timezone, "now", lambda now=timezone.now(): now)  # noqa: B008
        together = look(theirs)
    alone = look(theirs)
    assert sum("plugh:cart" in page for page in alone.values()) > 20
    differences = {url: first_difference(page, alone[url]) for url, page in together.items() if page != alone[url]}
    assert not differences, "\n".join(f"{url}: {difference}" for url, difference in differences.items())


# A CSRF token is masked afresh for each page.
PASSING = re.compile(r'name="csrfmiddlewaretoken" value="\w+"')


def probes(theirs):
    instance, team = theirs["instance"], theirs["team"]
    return [f"q={MARKER}", f"instance={instance}", f"team={team}"]


def first_difference(one, other):
    at = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
    return f"{one[max(at - 60, 0) : at + 60]!r} against {other[at : at + 60]!r}"
