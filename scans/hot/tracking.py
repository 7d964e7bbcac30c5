"""The HOTKEYS command of Redis 8.6 and later: CPU time and bytes per key, and no count of calls.

A server has one tracking run, which has no owner and outlives its connection. So ours are short, carry a DURATION,
and are known by their start time. Tracking slows every command, so on a busy node it is on for part of the time.
"""

import time
from collections import Counter
from statistics import median
from typing import Any

from keywatch.servers.connection import Connection, as_map
from keywatch.servers.errors import Refused
from keywatch_client.counting import TopCounter
from scans.hot.sightings import HOTKEYS, IDLE_CPU, LONGEST_NAME, MOST_KEYS, Load, Sighting, Unusable

# If the worker dies, the server stops by itself after this long.
LONGEST_RUN_SECONDS = 3
BUSY_CPU = 0.5
# Tracking costs about a microsecond a command, so a turn is sized in commands.
BUSY_COMMANDS, CALM_COMMANDS = 8000, 50_000
LONGEST_TURN_SECONDS = 0.3
_STARTED = "collection-start-time-unix-ms"


class Tracker:
    # Per turn.
    own_commands = 5

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._cpu, self._bytes = TopCounter[bytes](4 * MOST_KEYS), TopCounter[bytes](4 * MOST_KEYS)
        self._totals: Counter[str] = Counter()
        self._cpu_shares: list[dict[bytes, float]] = []

    def take_turn(self, load: Load) -> None:
        start = ["HOTKEYS", "START", "METRICS", 2, "CPU", "NET", "COUNT", MOST_KEYS, "DURATION", LONGEST_RUN_SECONDS]
        began = time.monotonic()
        started, state = self.connection.pipeline([start, ["HOTKEYS", "GET"]])  # type: ignore[list-item]
        for reply in (started, state):
            if isinstance(reply, Refused):
                raise self._explain(reply)
        commands = BUSY_COMMANDS if load.cpu >= BUSY_CPU else CALM_COMMANDS
        time.sleep(min(commands / max(load.ops, 1), LONGEST_TURN_SECONDS))
        run = _run(self.connection.call("HOTKEYS", "GET"))
        if run.get(_STARTED) != _run(state).get(_STARTED):
            raise self._in_use()
        # Close to its end the run might lapse, and STOP would then hit whatever someone started next.
        if run["tracking-active"] and time.monotonic() - began < LONGEST_RUN_SECONDS / 2:
            self.connection.ask("HOTKEYS", "STOP")
        cpu, in_all = _by_key(run["by-cpu-time-us"]), max(run["all-commands-all-slots-us"], 1)
        self._cpu.update(cpu)
        self._cpu_shares.append({name: microseconds / in_all for name, microseconds in cpu.items()})
        self._bytes.update(_by_key(run["by-net-bytes"]))
        self._totals.update(milliseconds=run["collection-duration-ms"], bytes=run["net-bytes-all-commands-all-slots"])

    def sightings(self, load: Load | None) -> list[Sighting]:
        cpu, traffic = self._cpu.counts(), self._bytes.counts()
        seconds = max(self._totals["milliseconds"], 1) / 1000
        # A saturated node is slower while it tracks, so a share of its usual traffic is nearer the truth.
        is_busy = load is not None and load.cpu >= BUSY_CPU
        scale = load.traffic / max(self._totals["bytes"], 1) if load and is_busy else 1 / seconds
        names = dict.fromkeys(name for counts in (traffic, cpu) for name, _ in counts.most_common(MOST_KEYS // 2))
        return [
            Sighting(
                HOTKEYS,
                name,
                None,
                bytes_per_second=traffic[name] * scale if name in traffic else None,
                cpu=cpu[name] / 1e6 / seconds,
                cpu_share=self._cpu_share(name, cpu[name] / 1e6 / seconds, load),
            )
            for name in names
        ]

    def _cpu_share(self, name: bytes, cpu: float, load: Load | None) -> float:
        """A command is charged for any time that the system took from the server, which the median leaves out.
        It leaves out a rare heavy command as well, so the share of a busy node's CPU counts too."""
        usual = median(shares.get(name, 0) for shares in self._cpu_shares)
        return max(usual, cpu / max(load.cpu if load else 1, IDLE_CPU))

    def _explain(self, refusal: Refused) -> Exception:
        if refusal.is_temporary:
            return refusal
        if refusal.code == "NOPERM":
            return Unusable("The account may not use HOTKEYS. Grant it +hotkeys.")
        if "already" in str(refusal):
            return self._in_use()
        return Unusable("HOTKEYS needs Redis 8.6 or later.")

    def _in_use(self) -> Unusable:
        return Unusable("Someone else is using HOTKEYS, and their run was left alone. Try again when it has ended.")


def _run(reply: list[Any] | None) -> dict[str, Any]:
    return as_map(reply[0] if reply else None)


def _by_key(flat: list[Any]) -> dict[bytes, int]:
    return {name: amount for name, amount in zip(flat[::2], flat[1::2], strict=True) if len(name) <= LONGEST_NAME}
