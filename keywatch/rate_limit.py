"""How often one caller may use the API.

The count is in the web process's memory, so that the API needs neither a write nor a working cache for each call.
"""

import threading
from collections import Counter
from time import monotonic

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest
from ninja.throttling import BaseThrottle

# A report token is shared by up to 5,000 processes of an application, and each reports every 10 seconds.
REPORTS_PER_MINUTE = 40_000


class CallsPerMinute(BaseThrottle):
    """Runs once the token is accepted, so a stranger cannot use up anyone's share."""

    def __init__(self) -> None:
        self._lock, self._minute, self._calls = threading.Lock(), 0, Counter[object]()

    def allow_request(self, request: HttpRequest) -> bool:
        caller = getattr(request, "auth", None)
        most = settings.KEYWATCH_API_CALLS_PER_MINUTE if isinstance(caller, User) else REPORTS_PER_MINUTE
        with self._lock:
            if self._minute != (minute := int(monotonic() // 60)):
                self._minute, self._calls = minute, Counter()
            self._calls[caller] += 1
            return bool(self._calls[caller] <= most)

    def wait(self) -> float:
        return 60 - monotonic() % 60
