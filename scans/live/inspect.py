"""Inspect one key: its exact size, its largest elements, and what a string would gain from compression."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field

from keywatch.servers.distrust import Paging, making_sense_of
from keywatch.servers.errors import Refused, Unsuitable
from keywatch.servers.measure import KeyState, measure, sizing
from scans.live import inspect_string
from scans.live.inspect_elements import WALKS, label, next_count, walk_for
from scans.live.inspect_pacing import PacedReader

VERSION = 1
LARGEST_KEPT = 20
MOST_STARTS = 4

NO_SUCH_KEY = "There is no key with this name."
VANISHED = "The key was deleted, expired or replaced while it was being read."
CHANGED = "The key changed while it was being read, so its size is approximate."
UNDERSTATED = "The server estimates memory from the first elements only. Here that is less than the data itself."
KEPT_MOVING = "The key's node kept changing, so it could not be read to the end."


@dataclass
class KeyReport:
    """Both the result and the checkpoint. It holds no value, and nothing from which one could be guessed."""

    version: int = VERSION
    node: str = ""
    type: str = ""
    encoding: str = ""
    ttl_ms: int | None = None
    # Bytes of a string, or elements of a collection.
    length: int | None = None
    memory_bytes: int | None = None
    memory_exact: bool = False
    # The sum of its elements, without the server's overhead.
    data_bytes: int | None = None
    exact: bool = False
    # As [bytes, label], largest first.
    largest: list[tuple[int, str]] = field(default_factory=list)
    format: str = ""
    # What the bytes that were read came to, by method.
    compressed: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    # Elements, or bytes of a string, read so far.
    seen: int = 0
    cursor: str = ""
    is_read: bool = False
    # The process that issued the cursor. No other can use it.
    run_id: str = ""
    starts: int = 0

    @property
    def share(self) -> float:
        most = inspect_string.CHUNK_BYTES * inspect_string.MOST_CHUNKS
        total = min(self.length or 0, most) if self.type == "string" else self.length
        return min(self.seen / total, 1) if total else 0

    @property
    def is_java(self) -> bool:
        return self.format.startswith(inspect_string.JAVA_FORMAT)

    @property
    def compressed_bytes(self) -> dict[str, int]:
        """Of the whole string, and an estimate if that is longer than a chunk."""
        return {method: round(size * (self.length or 0) / self.seen) for method, size in self.compressed.items()}


class Inspector:
    """Goes on from `report` if this is the process that it was read from, and otherwise starts again."""

    def __init__(self, paced: PacedReader, key: bytes, report: KeyReport) -> None:
        self.paced, self.key, self.report = paced, key, report
        self.reader = paced.reader

    @property
    def can_resume(self) -> bool:
        return bool(self.reader.run_id)

    def steps(self) -> Iterator[None]:
        """`report` can be saved between any two steps."""
        if not (self.can_resume and (self.report.version, self.report.run_id) == (VERSION, self.reader.run_id)):
            self._start()
        report = self.report
        if report.type not in ("string", *WALKS):
            report.notes.append(f"Keywatch cannot look inside a key of type {report.type}.")
            return
        try:
            if not report.is_read:
                yield from self._read_string() if report.type == "string" else self._read_elements()
                report.is_read = True
        except Refused as refusal:
            if refusal.code == "WRONGTYPE":
                raise Unsuitable(VANISHED) from None
            if refusal.code == "NOPERM" or refusal.is_unknown_command:
                raise Unsuitable(_not_allowed(report.type)) from None
            raise
        self._finish()

    def _measure(self) -> KeyState | None:
        self.paced.wait()
        return measure(self.reader, [self.key])[0]

    def _start(self) -> None:
        if self.report.starts >= MOST_STARTS:
            raise Unsuitable(KEPT_MOVING)
        state = self._measure()
        if state is None:
            raise Unsuitable(NO_SUCH_KEY)
        has_memory = self.reader.ask(*sizing(self.key, 1)) is not None
        self.report = report = KeyReport(
            node=str(self.reader.address),
            type=state.type,
            encoding=state.encoding,
            ttl_ms=state.ttl_ms,
            length=state.length,
            memory_bytes=state.bytes if has_memory else None,
            memory_exact=not state.estimated,
            run_id=self.reader.run_id,
            starts=self.report.starts + 1,
        )
        if not has_memory:
            report.notes.append("MEMORY USAGE is not available to this account, so the server's overhead is unknown.")
        if not self.reader.no_touch:
            report.notes.append(f"{report.node} has no CLIENT NO-TOUCH, so this counted there as using the key.")

    def _read_string(self) -> Iterator[None]:
        report = self.report
        report.data_bytes = report.length
        for number, start in enumerate(inspect_string.chunk_starts(report.length or 0)):
            if number < int(report.cursor or 0):
                continue
            chunk = self.paced.call("GETRANGE", self.key, start, start + inspect_string.CHUNK_BYTES - 1)
            if not chunk:
                return
            if not start:
                report.format = inspect_string.format_of(chunk)
            for method, size in inspect_string.compressed_sizes(chunk).items():
                report.compressed[method] = report.compressed.get(method, 0) + size
            report.seen, report.cursor = report.seen + len(chunk), str(number + 1)
            yield

    def _read_elements(self) -> Iterator[None]:
        report, count = self.report, 1
        walk = walk_for(self.paced, self.key, report.type)
        paging = Paging(self.reader.address, report.length or 0, effort=report.seen)
        while True:
            with making_sense_of(self.reader.address):
                step = walk.step(self.paced, self.key, report.cursor, count)
            paging.turn(max(count, len(step.elements)), report.cursor or None, step.cursor or "")
            report.seen += len(step.elements)
            report.data_bytes = (report.data_bytes or 0) + sum(size for size, _ in step.elements)
            self._keep_largest(step.elements)
            if step.cursor is None or (walk.is_ordered and report.length and report.seen >= report.length):
                return
            report.cursor, count = step.cursor, next_count(count, step, walk.most)
            yield

    def _keep_largest(self, elements: list[tuple[int, bytes]]) -> None:
        report = self.report
        least = report.largest[-1][0] if len(report.largest) == LARGEST_KEPT else -1
        is_named = report.type not in ("set", "zset")
        larger = [(size, label(name) if is_named else "") for size, name in elements if size > least]
        if larger:
            kept = [(size, name) for size, name in report.largest] + larger
            # A scan may give an element twice.
            report.largest = heapq.nlargest(LARGEST_KEPT, set(kept) if is_named else kept)

    def _finish(self) -> None:
        report, state = self.report, self._measure()
        if state is None or state.type != report.type:
            raise Unsuitable(VANISHED)
        report.exact = state.length == report.length and (report.type == "string" or report.seen == report.length)
        if not report.exact:
            report.notes.append(CHANGED)
        if not report.memory_exact and 0 < (report.memory_bytes or 0) < (report.data_bytes or 0):
            report.notes.append(UNDERSTATED)


def _not_allowed(type_name: str) -> str:
    commands = {"string": "GETRANGE", "hash": "HSCAN", "set": "SSCAN", "zset": "ZSCAN", "list": "LRANGE"}
    return f"Looking inside a {type_name} needs {commands.get(type_name, 'XRANGE')}, which this account may not use."
