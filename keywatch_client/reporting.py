"""Count calls per key, and send the busiest keys to Keywatch."""

import json
import os
import secrets
import socket
import threading
import time
import urllib.request
from base64 import b64encode
from collections import Counter, defaultdict
from http.client import HTTPException
from typing import Any

from keywatch_client.background import Ticker, logger, survive_forks
from keywatch_client.commands import as_bytes
from keywatch_client.counting import TopCounter

FORMAT = 1
REPORT_SECONDS = 10.0
TIMEOUT_SECONDS = 5
MOST_KEYS = 100
LONGEST_NAME = 1024
CAPACITY, BATCH = 1024, 1024
# In a command's place, for a read that never reached the key.
ABSORBED = ""


class Tally:
    """Any thread may count. Appending is atomic, and whoever fills a batch adds it up unless another is at it."""

    def __init__(self) -> None:
        survive_forks(self)

    def start_afresh(self) -> None:
        self._batch: list[tuple[str, bytes | str]] = []
        self._top = TopCounter[tuple[str, bytes | str]](CAPACITY)
        self._adding = threading.Lock()
        self._since = time.monotonic()

    def count(self, command: str, key: bytes | str) -> None:
        if len(key) <= LONGEST_NAME:
            batch = self._batch
            batch.append((command, key))
            if len(batch) >= BATCH and self._adding.acquire(blocking=False):
                try:
                    self._add_batch()
                finally:
                    self._adding.release()

    def take(self) -> tuple[float, dict[bytes, Counter[str]]]:
        """The seconds since the last time, and the calls per command of the busiest keys."""
        with self._adding:
            self._add_batch()
            top, self._top = self._top, TopCounter(CAPACITY)
            since, self._since = self._since, time.monotonic()
        keys: dict[bytes, Counter[str]] = defaultdict(Counter)
        for (command, key), calls in top.counts().items():
            keys[as_bytes(key)][command] += calls
        return self._since - since, dict(sorted(keys.items(), key=lambda item: -item[1].total())[:MOST_KEYS])

    def _add_batch(self) -> None:
        calls = self._batch[:]
        del self._batch[: len(calls)]
        self._top.update(calls)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would send the token on to wherever a redirect leads."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


class Reporter:
    def __init__(self, tally: Tally, url: str, token: str, seconds: float) -> None:
        if not url.strip().lower().startswith(("http://", "https://")):
            raise ValueError("Keywatch's URL must start with http:// or https://.")
        if not token.strip():
            raise ValueError("Reporting needs a token. An admin makes one on the instance's Hot keys tab.")
        self.db = 0
        self._tally, self._url = tally, url.strip().rstrip("/") + "/api/v1/reports"
        self._headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._is_failing = False
        # Containers may share a host name and a process ID.
        self._nonce = secrets.token_hex(4)
        self.ticker = Ticker(seconds, self.send)

    def send(self) -> None:
        """A report that cannot be sent is dropped: the next one is newer anyway."""
        seconds, keys = self._tally.take()
        report = {
            "version": FORMAT,
            "host": socket.gethostname(),
            "process": f"{os.getpid()}-{self._nonce}",
            "db": self.db,
            "seconds": max(seconds, 0.1),
            "follows_rules": True,
            "keys": [
                {"key_base64": b64encode(name).decode(), "absorbed": calls.pop(ABSORBED, 0), "commands": calls}
                for name, calls in keys.items()
            ],
        }
        request = urllib.request.Request(self._url, json.dumps(report).encode(), self._headers)
        try:
            self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
            self._is_failing = False
        except (OSError, HTTPException) as error:
            if not self._is_failing:
                logger.warning("Keywatch did not take a report (%s). The application is not affected.", error)
            self._is_failing = True
