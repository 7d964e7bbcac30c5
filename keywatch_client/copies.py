"""Copies of a hot string on several nodes.

A copy's expiry is fixed by its own node's clock before the original is read. So however long a process stalls, and
whoever writes the original, no copy outlives the bound. A local cache takes over the time that the copy has left.
"""

import random
import time
from contextlib import suppress
from typing import Any

from keywatch_client.ports import FAILURES, Port
from keywatch_client.rulebook import Cooled
from keywatch_client.spreading import copy_names

# The last item is nil for a missing copy.
_LOOK = """
local time = redis.call('TIME')
return {time[1] * 1000 + math.floor(time[2] / 1000), redis.call('PTTL', KEYS[1]), redis.call('GET', KEYS[1])}
"""
_CLOCK = "local time = redis.call('TIME') return time[1] * 1000 + math.floor(time[2] / 1000)"


def names_of(port: Port, cooled: Cooled) -> list[bytes]:
    names = cooled.copy_names
    if names is None:
        try:
            # An asyncio client knows no nodes before its first command.
            if not (nodes := port.node_count()):
                return []
            names = cooled.copy_names = copy_names(cooled.name, cooled.rule.copies, nodes, port.node_of)
        except FAILURES:
            return []
    return names


async def read(port: Port, cooled: Cooled, names: list[bytes]) -> tuple[Any, float, bool]:
    """The value, until when it may be kept, and whether the original was read."""
    name, rule, began = random.choice(names), cooled.rule, time.monotonic()
    clock = None
    with suppress(*FAILURES):
        # Where nothing will keep the reply, its deadline is not needed, and a plain GET costs the node less.
        if not (rule.cache or rule.per_second) and (value := await port.call("GET", name)) is not None:
            return value, began, False
        clock, left_ms, value = await port.script(_LOOK, [name])
        # One that would live longer was made under another rule.
        if value is not None and 0 <= left_ms <= rule.stale_seconds * 1000:
            return value, began + left_ms / 1000, False
    value = await port.call("GET", cooled.name)
    if clock is not None:
        await _store(port, cooled, name, value, clock)
    return value, began + rule.stale_seconds, True


async def write_all(port: Port, cooled: Cooled) -> None:
    """After a write through the library. A copy that cannot be reached runs out by itself."""
    clocks = {}
    for name in names_of(port, cooled):
        with suppress(*FAILURES):
            clocks[name] = await port.script(_CLOCK, [name])
    with suppress(*FAILURES):
        value = await port.call("GET", cooled.name) if clocks else None
        for name, clock in clocks.items():
            await (port.call("DEL", name) if value is None else _store(port, cooled, name, value, clock))


async def _store(port: Port, cooled: Cooled, name: bytes, value: Any, clock: int) -> None:
    if value is not None:
        with suppress(*FAILURES):
            await port.call("SET", name, value, "PXAT", clock + int(cooled.rule.stale_seconds * 1000))
