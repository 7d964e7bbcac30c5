"""Watch one node with every source that it offers. It runs on a thread of its own, and keeps `view` up to date."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from keywatch.servers.connection import Connection, Info
from keywatch.servers.distrust import making_sense_of
from keywatch.servers.errors import Refused, ServerError
from keywatch.servers.pacing import GENTLE, Pace
from keywatch.servers.reading import Reader
from keywatch.servers.target import Address, Target
from keywatch.servers.topology import Shard
from keywatch.servers.vitals import cpu_seconds
from scans.hot import bursts, lfu
from scans.hot.limits import HotLimits
from scans.hot.sampling import Sample
from scans.hot.sightings import HOTKEYS, LFU, MONITOR, Load, NodeView, Unusable
from scans.hot.tracking import BUSY_CPU, Tracker

TURN_SECONDS = 0.5
FIRST_LOOK_SECONDS = 0.1
# Where a node has rates to give, its LFU counters get this long afterwards.
EXTRA_LFU_SECONDS = 3
# Two greetings, the trial and the burst itself.
COMMANDS_PER_BURST = 9
NOT_ALLOWED = "MONITOR bursts are not allowed here. An admin can allow them; on the command line, add --allow-monitor."


@dataclass(frozen=True)
class Options:
    seconds: float = 10
    allow_monitor: bool = False
    limits: HotLimits = field(default_factory=HotLimits)
    # Of the LFU walk.
    pace: Pace = GENTLE
    sources: tuple[str, ...] = (HOTKEYS, MONITOR, LFU)
    # Per node, where the last LFU walk stopped.
    lfu_marks: dict[str, lfu.Mark] = field(default_factory=dict)


class _Counters(NamedTuple):
    at: float
    ops: float
    cpu: float
    bytes_in: float
    bytes_out: float

    def since(self, earlier: "_Counters") -> Load:
        seconds, *amounts = (max(now - then, 0) for now, then in zip(self, earlier, strict=True))
        return Load(*(amount / max(seconds, 1e-3) for amount in amounts))


class NodeWatch:
    def __init__(
        self, target: Target, shard: Shard, address: Address, options: Options, go_on: Callable[[], bool]
    ) -> None:
        self.target, self.shard, self.address, self.options, self._go_on = target, shard, address, options, go_on
        self.view = NodeView(str(address), address == shard.primary, str(shard.primary))
        self.lfu_mark: lfu.Mark | None = None
        # The last INFO, which is empty where that is not allowed.
        self.facts: Info = {}
        # Left out of the node's load.
        self._own_commands = self._own_bytes = 0

    def run(self) -> None:
        try:
            with making_sense_of(self.address), Reader(self.target, self.address) as node:
                self.view.is_primary = not node.is_replica
                has_counters = LFU in self.options.sources and self._try(LFU, lfu.require_counters, node, node.facts)
                self._watch_traffic(node, leave_early=has_counters)
                if has_counters:
                    self._try(LFU, self._walk_counters, node)
        except Refused as refusal:
            self.view.problem = f"{self.address} cannot answer just now ({refusal.code})."
        except ServerError as error:
            self.view.problem = str(error)

    def _try(self, source: str, step: Callable[..., None], *arguments: object) -> bool:
        try:
            step(*arguments)
        except Unusable as reason:
            self.view.unused = {**self.view.unused, source: str(reason)}
            return False
        return True

    def _watch_traffic(self, node: Reader, *, leave_early: bool) -> None:
        options, view = self.options, self.view
        tracker = Tracker(node)
        sample = Sample(node, self.target.db, is_primary=view.is_primary, is_cluster=bool(self.shard.slots))
        wanted = [source for source in (HOTKEYS, MONITOR) if source in options.sources]
        if MONITOR in wanted and not options.allow_monitor:
            wanted.remove(MONITOR)
            view.unused = {**view.unused, MONITOR: NOT_ALLOWED}
        used: set[str] = set()
        info, first = self._read(node)
        end, charted = first.at + options.seconds, first
        time.sleep(FIRST_LOOK_SECONDS * bool(wanted))
        info, last = self._read(node)
        recent = last.since(first)
        while self._go_on():
            # On a busy node two sources take turns, so that together they cost no more than one.
            wanted.reverse()
            due = wanted[:1] if used and recent.cpu >= BUSY_CPU else wanted
            if HOTKEYS in due and self._try(HOTKEYS, tracker.take_turn, recent):
                used.add(HOTKEYS)
                self._own_commands += tracker.own_commands
            if MONITOR in due and self._try(MONITOR, self._burst, node, sample, recent):
                used.add(MONITOR)
            # A source that has never worked is not tried again: each try would be one more error in the server's log.
            wanted = [source for source in wanted if source in used]
            # Jitter keeps the turns from falling in step with traffic that comes in waves.
            next_turn = min(last.at + TURN_SECONDS * random.uniform(0.7, 1.3), end)
            is_done = leave_early and not wanted
            time.sleep(0 if is_done else max(0, next_turn - time.monotonic()))
            info, now = self._read(node)
            recent, last = now.since(last), now
            is_last = now.at >= end or is_done
            if now.at - charted.at >= 1 or is_last:
                step, charted = now.since(charted), now
                if info:
                    view.load = now.since(first)
                    view.timeline = [*view.timeline, (time.time(), step.ops, step.cpu)]
                self._publish(used, tracker, sample)
            if is_last:
                return

    def _publish(self, used: set[str], tracker: Tracker, sample: Sample) -> None:
        view = self.view
        found = {HOTKEYS: tracker.sightings(view.load)} if HOTKEYS in used else {}
        if MONITOR in used and view.load:
            found[MONITOR] = sample.sightings(view.load)
            view.patterns, view.slots = sample.patterns(view.load), sample.slots(view.load)
        view.sightings = found

    def _burst(self, node: Connection, sample: Sample, load: Load) -> None:
        self._own_commands += COMMANDS_PER_BURST + 1
        milliseconds = bursts.burst_milliseconds(node.info("memory"), load)
        if self.view.is_primary:
            stream = bursts.burst_on_primary(self.target, self.address, milliseconds)
        else:
            stream = bursts.burst_on_replica(self.target, self.address, self.shard, milliseconds)
        self._own_bytes += len(stream)
        sample.add(stream)

    def _walk_counters(self, node: Reader) -> None:
        view = self.view
        end = time.monotonic() + (EXTRA_LFU_SECONDS if view.has_rates else float("inf"))
        mark = self.options.lfu_marks.get(view.address)
        walk = lfu.CounterWalk(node, node.facts, self.target.db, self.options.pace, mark)
        try:
            walk.run(lambda: time.monotonic() < end and self._go_on())
        except Refused as refusal:
            raise Unusable(f"The server refused to give LFU counters ({refusal.code}).") from None
        view.lfu_cut, self.lfu_mark = walk.cut, walk.mark
        view.sightings = {**view.sightings, LFU: walk.sightings()}

    def _read(self, node: Connection) -> tuple[Info, _Counters]:
        info = self.facts = node.info()
        self._own_commands += 1
        ops, bytes_in, bytes_out = (
            int(info.get(f"total_{name}", 0)) for name in ("commands_processed", "net_input_bytes", "net_output_bytes")
        )
        # What goes to replicas is no client's traffic.
        bytes_out -= self._own_bytes + int(info.get("total_net_repl_output_bytes", 0))
        return info, _Counters(time.monotonic(), ops - self._own_commands, cpu_seconds(info), bytes_in, bytes_out)

    def snapshot(self) -> NodeView:
        """Its parts are replaced and never changed, so another thread may read this."""
        return replace(self.view)
