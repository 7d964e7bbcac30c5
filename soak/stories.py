"""One request from start to end: its data, what an application writes meanwhile, and what people do with it.

Each story has keys of its own that nobody uses again, so all can be judged at the end.
"""

import random
import threading
import time
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lab.site import ApiError
from soak.application import Write, Writer
from soak.fleet import Shop
from soak.office import Office

OPEN = ("pending", "approved", "running", "paused", "awaiting_cutover", "active")
# Fewer than a trim keeps, and too few to outgrow a plan.
MOST_WRITES, KEEP = 150, 500
PATTERN_KEYS = 40
HOSTILE = (b"", b"\xff\x00\r\n", b"<script>alert(1)</script>", b"'\" *?[", "\u043a\u043b\u044e\u0447".encode())
LONGEST_STORY_SECONDS = 300


class Plot(NamedTuple):
    action: str
    kind: str
    params: dict[str, Any] = {}
    by_pattern: bool = False

    @property
    def name(self) -> str:
        manner = "pattern" if self.by_pattern else "online" if self.params.get("online") else self.kind
        return f"{self.action} ({manner})"


PLOTS = [
    *(Plot("unlink", kind) for kind in ("hash", "zset", "stream")),
    *(Plot("gradual_delete", kind) for kind in ("list", "set", "hash")),
    *(Plot("trim", kind, {"keep": KEEP, "newest": "tail"}) for kind in ("list", "zset", "stream")),
    *[Plot("unlink", "list", by_pattern=True)] * 2,
    Plot("expire", "set", {"ttl": 86_400}),
    *[Plot("reshard", "hash", {"shards": 8, "online": True})] * 3,
    Plot("reshard", "hash", {"shards": 4}),
]
# They come in turn, so that even a short run has each.
FATES = ["approved", "ignored", "cancelled", "rejected", "paused", *["approved"] * 5, "cancelled", *["approved"] * 3]


@dataclass
class Story:
    number: int
    shop: Shop
    plot: Plot
    fate: str
    stem: bytes
    keys: list[bytes]
    writes: list[Write] = field(default_factory=list)
    request: int = 0
    # The request as the API last gave it, and when it was first seen to have ended.
    outcome: dict[str, Any] = field(default_factory=dict)
    ended_at: float = float("inf")
    undo_asked: bool = False
    # Calls that should have been refused, and were not.
    let_through: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"request {self.request} ({self.plot.name} on {self.shop.name}, {self.fate})"

    @property
    def is_approved(self) -> bool:
        return self.fate not in ("ignored", "rejected")

    @property
    def path(self) -> str:
        return f"remediations/{self.request}"


def invent(number: int, shops: list[Shop], chance: random.Random) -> Story:
    plot, stem = chance.choice(PLOTS), b"soak:%d:" % number
    names = [b"%d" % each for each in range(PATTERN_KEYS)] if plot.by_pattern else [chance.choice(HOSTILE) + b"key"]
    fate = FATES[(number - 1) % len(FATES)]
    return Story(number, chance.choice(shops), plot, fate, stem, [stem + name for name in names])


class Telling:
    def __init__(self, story: Story, office: Office, chance: random.Random) -> None:
        self.story, self.office, self.chance = story, office, chance
        self._writer, self._deadline = Writer(story.shop), time.monotonic() + LONGEST_STORY_SECONDS
        story.writes = self._writer.writes

    def tell(self) -> None:
        story, chance = self.story, self.chance
        length, is_busy, is_undone = chance.choice([6000, 12_000, 25_000]), chance.random() < 0.7, chance.random() < 0.5
        if not self._seed(length) or not self._file():
            return
        is_copy = story.plot.action == "reshard" and not story.plot.params.get("online")
        if not story.is_approved:
            self._withhold()
            return
        if is_busy and not is_copy:
            self._while_writing(self._see_through)
        else:
            self._see_through()
        story.ended_at = time.monotonic()
        if is_busy and not is_copy:
            self._write(0)
        if is_undone and story.outcome["can_undo"] and not story.outcome["leftover"]:
            story.undo_asked = True
            self.office.tries("approver", f"{story.path}/undo", {})
            if story.plot.params.get("online"):
                self._while_writing(self.follow)
            else:
                self.follow()

    def follow(self) -> None:
        """Until the request has ended. Whenever it waits for a person, that person acts."""
        story, office = self.story, self.office
        verbs = {"pending": "approve", "paused": "resume", "awaiting_cutover": "cutover"}
        while time.monotonic() < self._deadline:
            story.outcome = office.ask("viewer", story.path)
            if story.outcome["state"] not in OPEN:
                return
            if verb := verbs.get(story.outcome["state"]):
                office.tries("approver", f"{story.path}/{verb}", {})
            time.sleep(0.3)

    def _seed(self, length: int) -> bool:
        story = self.story
        if story.plot.by_pattern:
            return all(self._writer.add(key, "list").acknowledged for key in story.keys for _ in range(3))
        return self._writer.seed(story.keys[0], story.plot.kind, length).acknowledged

    def _file(self) -> bool:
        """False if Keywatch cannot plan it now. A call that got no answer may have filed it all the same."""
        story, plot = self.story, self.story.plot
        which = {"pattern": f"{story.stem.decode()}*"} if plot.by_pattern else {"key_base64": _base64(story.keys[0])}
        body = {"instance": story.shop.instance, "action": plot.action, "params": plot.params, **which}
        reason = f"Story {story.number}."
        for _ in range(5):
            with suppress(ApiError):
                self.office.ask("requester", "remediations", {**body, "reason": reason})
            if found := self.office.rows("SELECT id FROM remediation_remediation WHERE reason = %s", reason):
                story.request = found[0][0]
                return True
            time.sleep(1)
        return False

    def _withhold(self) -> None:
        """Nobody with the right approves it. Everyone else tries, and a job for it is put in the queue."""
        story, office = self.story, self.office
        # It may also end unplanned, if a failover has dropped its keys.
        while time.monotonic() < self._deadline:
            request = office.ask("viewer", story.path)
            if request["planned_at"] or request["state"] not in OPEN:
                break
            time.sleep(0.3)
        if story.fate == "rejected":
            office.tries("approver", f"{story.path}/reject", {})
        tempted = ["requester", "viewer", *["approver"] * (story.fate == "rejected")]
        story.let_through = [who for who in tempted if office.tries(who, f"{story.path}/approve", {})]
        office.rows(_UNASKED_JOB, story.request)
        self._write(0)

    def _see_through(self) -> None:
        story, office = self.story, self.office
        if verb := {"paused": "pause", "cancelled": "cancel"}.get(story.fate):
            office.tries("approver", f"{story.path}/approve", {})
            time.sleep(self.chance.uniform(0, 0.6))
            office.tries("requester", f"{story.path}/{verb}", {})
            time.sleep(self.chance.uniform(0, 1))
        self.follow()

    def _while_writing(self, work: Callable[[], None]) -> None:
        stopped = threading.Event()

        def write() -> None:
            # Quickly at first, when the remedy is most likely at work.
            for turn in range(MOST_WRITES):
                if stopped.wait(0.01 + turn * 0.001):
                    return
                self._write(turn)

        with ThreadPoolExecutor(1) as thread:
            writing = thread.submit(write)
            try:
                work()
            finally:
                stopped.set()
        writing.result()

    def _write(self, turn: int) -> None:
        story, writer = self.story, self._writer
        if not story.plot.params.get("online"):
            writer.add(story.keys[turn % min(len(story.keys), 5)], story.plot.kind)
        elif turn % 3:
            writer.add_through_library(story.keys[0])
        else:
            writer.remove_through_library(story.keys[0], b"seed-%d" % len(writer.writes))


def _base64(name: bytes) -> str:
    return b64encode(name).decode()


_UNASKED_JOB = """
INSERT INTO keywatch_job
  (kind, subject_id, part, queue, priority, due_at, lease_token, checkpoint, failures, run_again, zone, lane, seats)
VALUES ('remediation.runner.RUNNING', %s, '', 'remedies', 0, now(), '', '{}', 0, false, '', '', 0)
ON CONFLICT DO NOTHING
"""
