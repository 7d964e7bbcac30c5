from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.db.models import F
from django.test import Client

from keywatch.access.accounts import add_user
from keywatch.access.models import LoginAttempt, Role
from keywatch.audit.models import AuditEvent

PASSWORD = "a long sentence"
IN, WRONG, THROTTLED = 302, 200, 429


@pytest.fixture(autouse=True)
def people(db):
    for name in ("ann", "bob"):
        add_user(name, Role.DBA, password=PASSWORD)


def attempt(name, password="wrong", peer="203.0.113.1", forwarded=None, client=None):
    """The addresses are only claimed, to Django's test client."""
    headers = {"X-Forwarded-For": forwarded} if forwarded else {}
    form = {"username": name, "password": password}
    return (client or Client()).post("/admin/login/", form, REMOTE_ADDR=peer, headers=headers).status_code


def test_five_wrong_passwords_stop_that_name_at_that_address_for_a_while():
    assert [attempt("ann") for _ in range(6)] == [WRONG] * 5 + [THROTTLED]
    assert attempt("ann", PASSWORD) == THROTTLED
    assert (attempt("bob", PASSWORD), attempt("ann", PASSWORD, peer="203.0.113.2")) == (IN, IN)
    assert AuditEvent.objects.filter(action="user.throttled").count() == 1
    LoginAttempt.objects.update(at=F("at") - timedelta(minutes=15))
    assert attempt("ann", PASSWORD) == IN and not LoginAttempt.objects.exists()


def test_a_name_that_does_not_exist_is_answered_alike():
    assert [attempt("nobody") for _ in range(6)] == [WRONG] * 5 + [THROTTLED]


def test_guesses_from_many_addresses_are_stopped_and_the_owners_browser_is_not():
    own, bobs = Client(), Client()
    assert (attempt("ann", PASSWORD, client=own), attempt("bob", PASSWORD, client=bobs)) == (IN, IN)
    assert [attempt("ann", peer=f"203.0.113.{n}") for n in range(31)] == [WRONG] * 30 + [THROTTLED]
    assert attempt("ann", client=bobs) == THROTTLED
    assert attempt("ann", PASSWORD, client=own) == IN
    assert [attempt("ann", client=own) for _ in range(6)] == [WRONG] * 5 + [THROTTLED]


def test_behind_a_proxy_the_client_counts_and_cannot_choose_its_address(settings):
    settings.KEYWATCH_TRUSTED_PROXIES = [ip_network("10.0.0.0/24")]
    spraying = [
        attempt(f"name{n}", peer="10.0.0.1", forwarded=f"1.1.1.{n}, 203.0.113.9:5{n}, 10.0.0.2") for n in range(51)
    ]
    assert spraying == [WRONG] * 50 + [THROTTLED]
    assert attempt("ann", PASSWORD, peer="10.0.0.1", forwarded="203.0.113.10") == IN


def test_an_ipv6_client_counts_by_its_network_whatever_it_forwards():
    assert [attempt("ann", peer=f"2001:db8::{n}", forwarded=f"1.1.1.{n}") for n in range(6)][-1] == THROTTLED


@pytest.mark.parametrize(("peer", "forwarded"), [("10.0.0.1", "203.0.113.9"), ("127.0.0.1", None)])
def test_a_stranger_cannot_lock_out_all_who_share_a_proxy(peer, forwarded):
    assert {attempt(f"name{n}", peer=peer, forwarded=forwarded) for n in range(52)} == {WRONG}
    assert attempt("ann", PASSWORD, peer=peer, forwarded=forwarded) == IN


def test_changing_a_password_is_audited_throttled_and_ends_other_sessions():
    here, there = Client(), Client()
    for client in (here, there):
        attempt("ann", PASSWORD, client=client)
    change = {"old_password": PASSWORD, "new_password1": "another sentence", "new_password2": "another sentence"}
    assert here.post("/admin/password_change/", change).status_code == 302
    assert AuditEvent.objects.first().summary == "Set the password of ann."
    assert [each.get("/admin/keywatch/apitoken/").status_code for each in (here, there)] == [200, 302]
    assert "Too many" in [here.post("/admin/password_change/", change).text for _ in range(6)][-1]
