"""The people who use Keywatch, through its API. They try again while it is down, as people do."""

import time
from contextlib import suppress
from typing import Any

import psycopg

from lab.deployment import Deployment
from lab.site import ApiError

LONGEST_OUTAGE_SECONDS = 120
# An admin can both file and approve, though never the same request.
ROLES = {"requester": "admin", "approver": "approver", "viewer": "viewer"}


class Office:
    def __init__(self, site: Deployment) -> None:
        self.site, self._tokens = site, {name: site.token(name, role) for name, role in ROLES.items()}

    def ask(self, who: str, path: str, body: Any = None) -> Any:
        """The answer, or an `ApiError` if it is a refusal. A call may arrive twice."""
        deadline = time.monotonic() + LONGEST_OUTAGE_SECONDS
        while True:
            try:
                return self.site.api(self._tokens[who], path, body)
            except (ApiError, OSError, ValueError) as error:
                if getattr(error, "status", 500) < 429 or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)

    def tries(self, who: str, path: str, body: Any) -> bool:
        with suppress(ApiError):
            return bool(self.ask(who, path, body))
        return False

    def download(self, path: str) -> bytes:
        return self.site.get(f"/api/v1/{path}", self._tokens["viewer"])

    def rows(self, query: str, *values: Any) -> list[tuple[Any, ...]]:
        """For what an observer needs to know and no user sees."""
        deadline = time.monotonic() + LONGEST_OUTAGE_SECONDS
        while True:
            try:
                return self.site.sql(query, *values)
            except psycopg.OperationalError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.5)
