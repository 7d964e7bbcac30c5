"""A reader whose every command waits its turn with the governor."""

import time
from collections.abc import Sequence
from typing import Any

from keywatch.servers.connection import Argument, Command, pack
from keywatch.servers.errors import Refused, ServerError
from keywatch.servers.pacing import Governor
from keywatch.servers.reading import Reader


class Paused(ServerError):
    """The governor allows nothing just now. The message says why."""


class PacedReader:
    def __init__(self, reader: Reader, governor: Governor) -> None:
        self.reader, self.governor = reader, governor
        self._distance = min(self._timed([["PING"]])[1] for _ in range(3))

    def call(self, *command: Argument) -> Any:
        return self.pipeline([command])[0]

    def wait(self) -> None:
        while not (verdict := self.governor.review()).paused and (rest := self.governor.rest_seconds()):
            time.sleep(rest)
        if verdict.paused:
            raise Paused(verdict.sentence)

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Raises the first refusal."""
        self.wait()
        replies, seconds = self._timed(commands)
        self._distance = min(self._distance, seconds)
        # Time on the wire is not the server's.
        self.governor.spend(seconds - self._distance)
        for reply in replies:
            if isinstance(reply, Refused):
                raise reply
        return replies

    def _timed(self, commands: Sequence[Command]) -> tuple[list[Any], float]:
        packed = pack(commands)
        started = time.perf_counter()
        self.reader.send(packed)
        return self.reader.receive(len(commands)), time.perf_counter() - started
