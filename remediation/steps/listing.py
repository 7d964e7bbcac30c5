"""List the keys that match a pattern and its filters, a page at a time."""

import re
from collections.abc import Callable
from itertools import compress

from keywatch.servers.connection import key_counts
from keywatch.servers.distrust import KEYSPACE_SLACK, MOST_ITEMS, Paging
from keywatch.servers.pacing import Work
from remediation.steps import lua, rounds
from remediation.steps.halts import Failure, Interrupted
from remediation.steps.link import Node, script
from remediation.steps.outcomes import Outcome
from remediation.steps.pages import PAGE_BYTES, PAGE_KEYS, as_outcomes
from remediation.steps.run import Batch, Run

# Tombstones, rules and routing records.
OWN_PREFIX = b"keywatch:"
MOST_KEYS = 20_000_000
# Sizing every key would take longer than deleting it. Past this many, one in fifty stands for the rest.
SIZED_IN_FULL, SAMPLE_STEP = 20_000, 50
MOST_PER_SCAN = 10_000

_SIZES = lua.reading("""
local sizes = {}
for i = 1, #ARGV do sizes[i] = call('MEMORY', 'USAGE', ARGV[i], 'SAMPLES', 128) or 0 end
return sizes
""")

# Takes a page's names, and stores them together with the run's state.
Keep = Callable[[list[bytes]], None]


class Lister:
    """`run.state` ends with "keys", "bytes", "estimated" and "left_out"."""

    def __init__(self, run: Run, pattern: bytes, keep: Keep, start_over: Callable[[], None]) -> None:
        self.run, self.pattern, self.keep, self.start_over = run, pattern, keep, start_over
        self.state = run.state
        run.work = Work.READ
        # A pattern that starts with other letters cannot match a key of ours.
        lead = re.split(rb"[*?\[\\]", pattern)[0]
        self._may_match_own = OWN_PREFIX.startswith(lead[: len(OWN_PREFIX)])

    def freeze(self) -> None:
        nodes = self.run.link.nodes
        if self.run.scope.filters.min_idle and any("lfu" in _policy(node) for node in nodes):
            raise Failure("This server keeps LFU counters instead of idle times, so it cannot filter by idle time.")
        if self.state.get("run_ids") != [node.run_id for node in nodes]:
            self.start_over()
            self.state.update(run_ids=[node.run_id for node in nodes], shard=0, cursor="0", visited=0)
            self.state.update(keys=0, bytes=0, estimated=False, left_out=0)
        total = sum(key_counts(node.reader.info("keyspace")).get(self.run.link.db, 0) for node in nodes)
        while self.state["shard"] < len(nodes):
            self._list_page(nodes[self.state["shard"]], total)

    def _list_page(self, node: Node, total: int) -> None:
        """The state moves on only together with the page."""
        run, batch = self.run, self.run.batch_for(b"SCAN", MOST_PER_SCAN)
        names: list[bytes] = []
        tally, name_bytes = dict(self.state), 0
        paging = Paging(node.address, total or MOST_ITEMS, KEYSPACE_SLACK, tally["visited"])
        try:
            while tally["shard"] == self.state["shard"] and len(names) < PAGE_KEYS and name_bytes < PAGE_BYTES:
                run.wait_turn(node)
                count = batch.count
                ((cursor, scanned),) = run.read(node, ["SCAN", tally["cursor"], "MATCH", self.pattern, "COUNT", count])
                batch.record(count, run.seconds)
                paging.turn(max(count, len(scanned)), tally["cursor"], cursor.decode())
                allowed = self._allowed(scanned)
                found = self._filtered(node, allowed)
                sample = found if tally["keys"] < SIZED_IN_FULL else found[::SAMPLE_STEP]
                tally["bytes"] += sum(sizes(run, node, sample)) * len(found) // max(len(sample), 1)
                tally["estimated"] |= len(sample) < len(found)
                tally["left_out"] += len(scanned) - len(allowed)
                tally.update(keys=tally["keys"] + len(found), visited=tally["visited"] + count, cursor=cursor.decode())
                tally["shard"] += cursor == b"0"
                names += found
                name_bytes += len(b"".join(found))
                run.share, run.doing = min(tally["visited"] / max(total, 1), 0.99), f"Listed {tally['keys']:,} keys."
                if tally["keys"] > MOST_KEYS:
                    raise Failure(f"More than {MOST_KEYS:,} keys match. Narrow the pattern, or add a filter.")
        except Interrupted:
            self._flush(names, tally)
            raise
        self._flush(names, tally)

    def _flush(self, names: list[bytes], tally: dict[str, int]) -> None:
        # SCAN may give a key twice.
        distinct = list(dict.fromkeys(names))
        self.state.update(tally, keys=tally["keys"] - len(names) + len(distinct))
        self.keep(distinct)

    def _allowed(self, names: list[bytes]) -> list[bytes]:
        if self._may_match_own:
            names = [name for name in names if not name.startswith(OWN_PREFIX)]
        is_protected = self.run.scope.is_protected
        return [name for name in names if not is_protected(name)] if is_protected else names

    def _filtered(self, node: Node, names: list[bytes]) -> list[bytes]:
        if not self.run.scope.filters:
            return names
        verdicts = as_outcomes(rounds.match(self.run, node, names, self.run.scope.filters))
        names = list(compress(names, verdicts == Outcome.WAITING))
        return list(compress(names, ~rounds.used_on_replicas(self.run, node, names)))


def sizes(run: Run, node: Node, names: list[bytes]) -> list[int]:
    batch: Batch = run.batch_for(_SIZES, rounds.MOST_KEYS)
    found: list[int] = []
    while chunk := names[len(found) : len(found) + batch.count]:
        run.wait_turn(node)
        found += run.read(node, script(_SIZES, [], *chunk))[0]
        batch.record(len(chunk), run.seconds)
    return found


def _policy(node: Node) -> str:
    return node.reader.info("memory").get("maxmemory_policy", "")
