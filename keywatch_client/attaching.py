"""The library's front door."""

from collections.abc import Sequence
from typing import Any, TypeVar

from keywatch_client.cache import LocalCache
from keywatch_client.commands import as_bytes
from keywatch_client.hooks import Hooks
from keywatch_client.ports import AsyncClient, Port, SyncClient
from keywatch_client.reporting import REPORT_SECONDS, Reporter, Tally
from keywatch_client.rulebook import Rulebook
from keywatch_client.rules import POLL_SECONDS, Rule
from keywatch_client.tracking import Listener

Client = TypeVar("Client", bound=SyncClient | AsyncClient)


class Keywatch:
    """Make one for each Redis database that a process uses. With no `url` it follows rules and reports nothing."""

    def __init__(
        self,
        url: str = "",
        token: str = "",
        *,
        cache_bytes: int = 32 * 1024**2,
        report_seconds: float = REPORT_SECONDS,
        poll_seconds: float = POLL_SECONDS,
    ) -> None:
        if not (0.1 <= report_seconds <= 60 and poll_seconds > 0):
            raise ValueError("report_seconds must be from 0.1 to 60, and poll_seconds above 0.")
        self.tally, self.cache = Tally(), LocalCache(cache_bytes)
        self._book, self._poll_seconds = Rulebook(), poll_seconds
        self._reporter = Reporter(self.tally, url, token, report_seconds) if url else None
        self._listeners: dict[bytes, Listener] = {}
        self._kind: tuple[int, bool] | None = None

    def attach(self, client: Client, *, replicas: Sequence[Any] = ()) -> Client:
        """Returns the same client, whose calls are now counted and follow the rules.

        `replicas` are clients of its replicas, for rules that ask for them.
        """
        if not isinstance(client, SyncClient | AsyncClient):
            raise TypeError("Attach a Redis or RedisCluster client, of redis or redis.asyncio.")
        if "execute_command" in vars(client):
            raise ValueError("This client is attached already.")
        settings = client.get_connection_kwargs()
        kind = int(settings.get("db") or 0), bool(settings.get("decode_responses"))
        if self._kind not in (None, kind):
            raise ValueError("Clients of one Keywatch share a cache, so they need the same db and decode_responses.")
        self._kind = kind
        if self._reporter:
            self._reporter.db = kind[0]
        # Reporting and tracking go on for as long as the client lives, even if the application drops this object.
        vars(client)["_keywatch"] = self
        Hooks(client, replicas, self._book, self.cache, self.tally.count, self._poll_seconds)
        return client

    def cool(self, key: bytes | str, rule: Rule | None, *, tracked_by: SyncClient | None = None) -> None:
        """Give a key a rule of the application's own, or with None take it away.

        With `tracked_by`, kept replies are dropped as soon as anyone changes the key. It must be a sync client, even
        in an asyncio application. Only its settings are used, for one more connection on a thread.
        """
        if tracked_by is not None and not (isinstance(tracked_by, SyncClient) and rule and rule.cache):
            raise ValueError("Tracking needs a sync client, and a rule with cache=True.")
        name = as_bytes(key)
        if listener := self._listeners.pop(name, None):
            listener.stop()
        cooled = self._book.set(name, rule)
        if cooled and tracked_by is not None:
            self._listeners[name] = Listener(Port(tracked_by), cooled)

    def rule_for(self, key: bytes | str) -> Rule | None:
        """The application's own, or an approved one."""
        cooled = self._book.cooled.get(key)
        return cooled.rule if cooled else None

    def close(self) -> None:
        """Stop reporting and tracking. Attached clients go on working."""
        if self._reporter:
            self._reporter.ticker.stop()
        while self._listeners:
            self._listeners.popitem()[1].stop()
