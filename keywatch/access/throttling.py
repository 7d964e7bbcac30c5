"""Slow down the guessing of passwords, without letting a stranger lock anyone out.

A browser from which a user has logged in before carries a signed cookie, and has a count of its own for that user.
Nothing that others try is held against it.
"""

import math
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone
from django.utils.crypto import salted_hmac

from keywatch import proxies, units
from keywatch.access.models import LoginAttempt
from keywatch.audit.trail import record
from keywatch.refusals import TooFrequent

WINDOW = timedelta(minutes=15)
# Wrong passwords within the window: for one name from one browser or address, for one name, and from one address.
MOST_FROM_ONE_PLACE, MOST_FOR_ONE_NAME, MOST_FROM_ONE_ADDRESS = 5, 30, 50
_COOKIE, _COOKIE_AGE = "known_browser", timedelta(days=365)


class Attempt:
    """It counts as a failure from the start, so that guesses sent together cannot all slip under the limit."""

    def __init__(self, request: HttpRequest, name: str) -> None:
        self._name, self._address = name, proxies.client_network(request)
        limits = {_digest(heading): most for heading, most in self._limits(request).items()}
        LoginAttempt.objects.filter(at__lt=timezone.now() - WINDOW).delete()
        rows = LoginAttempt.objects.bulk_create(LoginAttempt(heading=heading) for heading in limits)
        self._rows = LoginAttempt.objects.filter(pk__in=[row.pk for row in rows])
        counts = LoginAttempt.objects.filter(heading__in=limits).values_list("heading").annotate(Count("pk"), Min("at"))
        self._is_last = any(count == limits[heading] for heading, count, _ in counts)
        if over := [first for heading, count, first in counts if count > limits[heading]]:
            self._rows.delete()
            minutes = math.ceil((max(over) + WINDOW - timezone.now()).total_seconds() / 60)
            raise TooFrequent(f"Too many wrong passwords. Try again in {units.count(minutes, 'minute')}.")

    def succeeded(self) -> None:
        self._rows.delete()

    def failed(self) -> None:
        if self._is_last and (user := User.objects.filter(username=self._name).first()):
            record(None, "user.throttled", user, f"Too many wrong passwords for {user}, last from {self._address}.")

    def _limits(self, request: HttpRequest) -> dict[str, int]:
        if browser := request.get_signed_cookie(_COOKIE, "", salt=_digest(self._name), max_age=_COOKIE_AGE):
            return {f"browser {browser}": MOST_FROM_ONE_PLACE}
        limits = {f"place {self._address} {self._name}": MOST_FROM_ONE_PLACE, f"name {self._name}": MOST_FOR_ONE_NAME}
        # Everyone shares a proxy's address.
        if not proxies.hides_its_clients(request):
            limits[f"address {self._address}"] = MOST_FROM_ONE_ADDRESS
        return limits


def remember_browser(request: HttpRequest, response: HttpResponseBase, name: str) -> None:
    options = {"max_age": _COOKIE_AGE, "path": request.path, "httponly": True, "secure": request.is_secure()}
    response.set_signed_cookie(_COOKIE, secrets.token_hex(16), _digest(name), samesite="Strict", **options)


def _digest(text: str) -> str:
    return salted_hmac(__name__, text, algorithm="sha256").hexdigest()
