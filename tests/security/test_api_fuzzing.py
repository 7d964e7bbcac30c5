"""Schemathesis against every call. No input may crash the API, or bring an answer that its description rules out.

FUZZ_EXAMPLES=100 makes it a long run.
"""

import os
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import hypothesis
import pytest
import schemathesis
from django.core import signals
from django.db import close_old_connections
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from keywatch.access.accounts import add_user
from keywatch.access.models import Role
from keywatch.access.tokens import issue_token
from keywatch.wsgi import application
from tests.security import routes
from tests.security.world import rolled_back

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "3"))
# Whatever these are given is parsed for addresses, so nothing generated may reach them.
LEFT_OUT = {"/api/v1/instances/import"}
ADDRESS_FIELDS = {"url", "host", "port", "address", "address_map"}


def pin(value, ids):
    """Every address is the test's own server or port, at any depth."""
    if isinstance(value, list):
        return [pin(item, ids) for item in value]
    if not isinstance(value, dict):
        return value
    own = {"url": ids["url"], "address": ids["hook"], "instance": ids["instance"], "team": ids["marker"]}
    kept = {name: item for name, item in value.items() if name in own or name not in ADDRESS_FIELDS}
    return {name: own[name] if name in own else pin(item, ids) for name, item in kept.items()}


@pytest.fixture
def fenced(monkeypatch):
    """A second fence: `fenced(*ports)` stops the test before it looks up or connects to anything else."""

    def allow(*ports):
        def only_own(host, port, *arguments, look_up=socket.getaddrinfo, **options):
            if host != "127.0.0.1" or port not in (*ports, None):
                pytest.fail(f"An address was not pinned: {host!r} {port!r}")
            return look_up(host, port, *arguments, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_own)

    return allow


@contextmanager
def connection_kept():
    """As Django's own test client does, so that a request does not close the test's connection."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    try:
        yield
    finally:
        for signal in (signals.request_started, signals.request_finished):
            signal.connect(close_old_connections)


def test_no_input_crashes_the_api(team, fenced, start, settings, caplog):
    ids, _ = team("fuzz")
    start(connection_kept())
    settings.KEYWATCH_API_CALLS_PER_MINUTE = 10**9
    fenced(urlsplit(ids["url"]).port, urlsplit(ids["hook"]).port)
    headers = {"Authorization": f"Bearer {issue_token(add_user('root', Role.ADMIN), 'fuzz')}", "Host": "localhost"}
    schema, failures = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", application), {}
    operations = [each.ok() for each in schema.get_all_operations() if each.ok().path not in LEFT_OUT]

    def attempt(operation, case):
        if "pk" in (case.path_parameters or {}):
            path = operation.path[1:].replace("{pk}", "#")
            case.path_parameters["pk"] = int("".join(filter(str.isdigit, routes.Route("", path).url(ids)[8:])))
        if "environment" in (case.path_parameters or {}):
            case.path_parameters["environment"] = "production"
        case.body = pin(case.body, ids)
        with rolled_back():
            try:
                case.call_and_validate(headers=headers, checks=[not_a_server_error, response_schema_conformance])
            except schemathesis.core.failures.FailureGroup as group:
                cause = next((each.exc_info[1] for each in caplog.records if each.exc_info), group.exceptions[0])
                failures[operation.label, type(cause)] = f"{str(cause)[:200]} {case.query} {str(case.body)[:200]}"
        caplog.clear()

    for operation in operations:
        cases = hypothesis.strategies.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode))
        depth = hypothesis.settings(
            max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck), phases=["generate"]
        )
        depth(hypothesis.given(cases)(lambda case: attempt(operation, case)))()  # noqa: B023
    assert len(operations) > 100
    assert not failures, "\n".join(f"{label}: {kind.__name__}: {text}" for (label, kind), text in failures.items())
