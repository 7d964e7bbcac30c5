"""Many keys at a time. A round is what was read about some keys, stored before any of them is changed.

These scripts take names as arguments, since declared keys would all have to share a slot.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from keywatch.servers.connection import Command
from remediation.steps import lua, packing
from remediation.steps.criteria import Criteria
from remediation.steps.halts import Interrupted, NotNow
from remediation.steps.link import Node, checked, script
from remediation.steps.outcomes import Outcome
from remediation.steps.packing import Packed
from remediation.steps.pages import Indexes, as_outcomes
from remediation.steps.run import MANY, Run

Arguments = Callable[[slice], Command]
MOST_KEYS = lua.MOST_ARGUMENTS
_MATCH = lua.reading("""
local criteria, codes = cjson.decode(ARGV[1]), {}
for i = 2, #ARGV do
  codes[i - 1] = type_of(ARGV[i]) == 'none' and GONE or meets(ARGV[i], criteria) and WAITING or UNMATCHED
end
return string.char(unpack(codes))
""")


@dataclass
class Round:
    # A row for each key: its index in the page, then two numbers whose meaning is the remedy's.
    table: NDArray[np.int64]
    values: list[bytes]

    @property
    def indexes(self) -> Indexes:
        return self.table[:, 0]

    def where(self, chosen: NDArray[np.bool_]) -> "Round":
        if chosen.all():
            return self
        values = [self.values[row] for row in np.flatnonzero(chosen)] if self.values else []
        return Round(self.table[chosen], values)

    def store(self, run: Run, values: Packed = packing.NOTHING) -> None:
        data = packing.pack([self.table.astype("<i8").tobytes()]) + values.between([], [])
        run.journal.store(run.current_page.number, MANY, data)


def stored_rounds(run: Run, outcome: Outcome) -> Iterator[Round]:
    """The latest first, each cut down to the keys that have `outcome` when its turn comes."""
    page = run.current_page
    for part in reversed(run.journal.parts(page.number, MANY)):
        (table,), values = packing.unpack(run.journal.load(part))
        whole = Round(np.frombuffer(table, "<i8").reshape(-1, 3), values)
        yield whole.where(page.outcomes[whole.indexes] == outcome)


def by_node(run: Run, whole: Round, names: list[bytes] | None = None) -> Iterator[tuple[Node, Round]]:
    for node, indexes in run.link.split(names or run.current_page.names, whole.indexes):
        yield node, whole if len(indexes) == len(whole.indexes) else whole.where(np.isin(whole.indexes, indexes))


@contextmanager
def sending(run: Run) -> Iterator[None]:
    """If the state still says "sent" at the next slice, some writes ran whose outcome is not on record."""
    run.state["sent"] = True
    run.save()
    try:
        yield
    except Interrupted:
        del run.state["sent"]
        raise
    del run.state["sent"]


def settle(run: Run, node: Node, indexes: Indexes, source: bytes, arguments: Arguments, doing: str) -> None:
    """Run a script that gives an outcome for each key, on a slice of the keys at a time."""
    page, batch = run.current_page, run.batch_for(source, MOST_KEYS)

    def batches() -> Iterator[tuple[Indexes, Packed]]:
        start = 0
        while len(some := indexes[start : start + batch.count]):
            packed = Packed.of(arguments(slice(start, start + len(some))))
            batch.weigh(len(some), len(packed.data))
            yield some, packed
            start += len(some)

    for some, packed in run.ahead(batches()):
        run.wait_turn(node)
        page.outcomes[some] = as_outcomes(run.write(node, source, [], more=packed))
        batch.record(len(some), run.seconds)
        run.progress(int(some[-1]), doing)


def match(run: Run, node: Node, names: list[bytes], criteria: Criteria, *, on_replicas: bool = False) -> bytes:
    """WAITING for each key that meets the criteria. A replica is asked for the reads that only it has seen."""
    verdicts = np.zeros(len(names), np.uint8)
    for address, connection in node.replicas.items() if on_replicas else [(node.address, node.reader)]:
        if connection is None:
            raise NotNow(f"Paused: replica {address} does not answer, so idle times cannot be trusted.")
        batch, start = run.batch_for(_MATCH, MOST_KEYS), 0
        while chunk := names[start : start + batch.count]:
            run.wait_turn(node)
            (codes,) = checked(run.timed(node, connection, [script(_MATCH, [], criteria.argument, *chunk)]))
            batch.record(len(chunk), run.seconds)
            span = slice(start, start + len(chunk))
            verdicts[span] = np.maximum(verdicts[span], as_outcomes(codes))
            start += len(chunk)
    return verdicts.tobytes()


def used_on_replicas(run: Run, node: Node, names: list[bytes]) -> NDArray[np.bool_]:
    idle = Criteria(min_idle=run.scope.filters.min_idle)
    verdicts = match(run, node, names, idle, on_replicas=True) if idle else bytes(len(names))
    return np.isin(as_outcomes(verdicts), Outcome.UNMATCHED)
