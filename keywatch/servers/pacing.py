"""The governor: how much of a server's time Keywatch may take just now, and why.

Work goes in batches that are sized by measured time. After each, the governor rests long enough to keep
Keywatch within its share. The share shrinks, or drops to nothing, as the node's vitals worsen.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from keywatch import units
from keywatch.servers.connection import Connection
from keywatch.servers.vitals import Gauge, Vitals


@dataclass(frozen=True)
class Pace:
    share: float
    # Other clients wait behind one batch at most.
    batch_seconds: float


GENTLE = Pace(share=0.12, batch_seconds=0.00025)
FULL = Pace(share=1, batch_seconds=0.002)
PACES = {"gentle": GENTLE, "full": FULL}

# The pace under strain, and of urgent work that would otherwise pause. A saturated server barely notices it.
MINIMUM_SHARE = 0.01
BUSY_CPU, FULL_CPU = 0.7, 0.75
SHORT_MEMORY = 0.9
SLOW_ROUND_TRIP, STALLED_ROUND_TRIP = 0.02, 0.5
LAG_LIMIT_SECONDS = 5
REVIEW_SECONDS = 0.5
# CPU use takes two readings, so the second comes early.
FIRST_REVIEW_SECONDS = 0.05


class Work(Enum):
    READ = auto()
    # Writes that free memory. Short memory never holds these back: they are the cure.
    FREE = auto()
    # Writes that take memory.
    GROW = auto()


@dataclass(frozen=True, order=True)
class Verdict:
    share: float
    cause: str = ""

    @property
    def paused(self) -> bool:
        return self.share == 0

    @property
    def sentence(self) -> str:
        return self.cause and f"{'Paused' if self.paused else 'Slowed'}: {self.cause}."


def judge(vitals: Vitals, pace: Pace, work: Work, own_share: float = 0) -> Iterator[Verdict]:
    """Each reason to hold back. Full pace is the load itself, so it heeds only what endangers data."""
    node, gentle = vitals.address, pace.share < 1
    # Our own share must not count as somebody else's load.
    others_cpu = vitals.cpu - own_share
    busy = gentle and others_cpu >= BUSY_CPU
    if vitals.loading:
        yield Verdict(0, f"{node} is loading its data")
    if vitals.lag > LAG_LIMIT_SECONDS and (gentle or work != Work.READ):
        behind = f"{units.duration(vitals.lag)} behind (limit {LAG_LIMIT_SECONDS} s)"
        yield Verdict(0, f"replica {vitals.lagging_replica} is {behind}")
    if vitals.memory >= SHORT_MEMORY:
        full = f"{node} is at {vitals.memory:.0%} of maxmemory"
        if work == Work.GROW:
            yield Verdict(0, full)
        elif work == Work.READ and busy and not vitals.evicts:
            yield Verdict(0, f"{full} and {vitals.cpu:.0%} CPU")
        elif work == Work.READ and gentle:
            # A cache lives at its limit, so waiting for room would mean never scanning it.
            yield Verdict(pace.share / 2, full)
    if vitals.forking and (gentle or work != Work.READ):
        # Each page that is written during a fork gets copied.
        share = 0 if work == Work.GROW else min(pace.share, GENTLE.share) / 2
        yield Verdict(share, f"{node} is saving a snapshot or rewriting its log")
    # Half of what is spare. With a step instead, a saturated node that makes room for us would look calm.
    if gentle and (spare := (FULL_CPU - others_cpu) / 2) < pace.share:
        yield Verdict(max(spare, MINIMUM_SHARE), f"{node} is at {vitals.cpu:.0%} CPU")
    if gentle and vitals.extra_round_trip > SLOW_ROUND_TRIP:
        share = 0 if vitals.extra_round_trip > STALLED_ROUND_TRIP else MINIMUM_SHARE
        yield Verdict(share, f"{node} answers {units.duration(vitals.extra_round_trip)} slower than usual")


class Governor:
    def __init__(
        self,
        pace: Pace,
        work: Work,
        watched: Sequence[Connection],
        *,
        urgent: bool = False,
        hold: Callable[[], str] = str,
    ) -> None:
        """`hold` gives a cause to pause that the server cannot show, such as quiet hours, or ""."""
        self.pace, self.work, self.urgent = pace, work, urgent
        self._hold = hold
        self._gauges = [Gauge(connection) for connection in watched]
        self._verdict = self._decide(own_share=0)
        self._ready_at = time.monotonic()
        self._review_at = self._ready_at + FIRST_REVIEW_SECONDS

    def review(self) -> Verdict:
        """Call it before each batch, and send none while it says paused. It asks the server twice a second."""
        if time.monotonic() >= self._review_at:
            self._verdict = self._decide(self._verdict.share)
            self._review_at = time.monotonic() + REVIEW_SECONDS
        return self._verdict

    def spend(self, server_seconds: float) -> None:
        """Book a batch's time. A negative amount corrects an earlier estimate."""
        share = self._verdict.share or MINIMUM_SHARE
        if share < 1:
            # Sleeping overshoots, so some lateness may be made up, though never by two batches back to back.
            earliest = time.monotonic() - self.pace.batch_seconds / share / 2
            self._ready_at = max(self._ready_at, earliest) + server_seconds / share

    def rest_seconds(self) -> float:
        """How long to wait before the next batch. Never long, so that the caller can keep reporting."""
        if self._verdict.paused:
            return REVIEW_SECONDS / 2
        return min(max(self._ready_at - time.monotonic(), 0), REVIEW_SECONDS)

    def _decide(self, own_share: float) -> Verdict:
        readings = [gauge.read() for gauge in self._gauges]
        verdicts = [verdict for vitals in readings for verdict in judge(vitals, self.pace, self.work, own_share)]
        if cause := self._hold():
            verdicts.append(Verdict(0, cause))
        verdict = min(verdicts, default=Verdict(self.pace.share))
        # A node that is loading answers nothing else, however urgent the question.
        if verdict.paused and self.urgent and not any(vitals.loading for vitals in readings):
            return Verdict(MINIMUM_SHARE, f"{verdict.cause}, but this is urgent")
        return verdict


class BatchSize:
    """How many items fit in a batch. It shrinks at once and grows by steps, since items differ in cost."""

    def __init__(self, seconds: float, *, first: int = 16, least: int = 1, most: int = 10_000) -> None:
        self.seconds, self.least, self.most = seconds, least, most
        self.size = first
        self.seconds_per_item = seconds / first

    def record(self, items: int, seconds: float) -> None:
        measured = max(seconds, 1e-6) / max(items, 1)
        # A short last batch is mostly overhead, and says little about the items.
        if items < self.size / 2 and seconds < self.seconds:
            return
        self.seconds_per_item = max(measured, (measured + self.seconds_per_item) / 2)
        fitting = int(self.seconds / self.seconds_per_item)
        self.size = max(self.least, min(fitting, self.size * 2, self.most))
