"""Fit the constants of scans/analysis/cost.py, and test them on sizes that they were not fitted to.

`python -m bench calibration` prints the errors of the constants in use. `calibration.fit` prints new constants.
Times are the server's own, from INFO commandstats, and the least of several runs, so other work barely shows.
"""

from collections.abc import Iterator
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from bench.measure import row, scaled
from keywatch import units
from keywatch.servers.connection import Connection
from lab.servers import Server
from scans.analysis import cost

# Elements, and bytes each. No size is in both lists.
FITTED = [(10_000, 16), (10_000, 1000), (50_000, 100), (50_000, 3000), (200_000, 24), (200_000, 300), (600_000, 40)]
HELD_OUT = [(6000, 500), (25_000, 32), (25_000, 2000), (100_000, 64), (400_000, 150), (1_000_000, 20)]
FITTED_STRINGS, HELD_OUT_STRINGS = [100, 12_000, 10**6, 10**7, 10**8], [50_000, 3 * 10**5, 5 * 10**6, 4 * 10**7]
RUNS = 3
# Times well under this many seconds weigh little in the fit, since nobody waits for them.
UNNOTICED = 0.0005
CACHE_BYTES = 256 * 1024**2
_READS: dict[str, list[Any]] = {
    "string": ["GET", "k"],
    "hash": ["HGETALL", "k"],
    "set": ["SMEMBERS", "k"],
    "zset": ["ZRANGE", "k", 0, -1, "WITHSCORES"],
    "list": ["LRANGE", "k", 0, -1],
    "stream": ["XRANGE", "k", "-", "+"],
}
# Scores are shuffled, as a ranking's are: in order, a sorted set would lie in order in memory too.
_FILL = """
local kind, pad = ARGV[1], string.rep('x', ARGV[3] - 8)
for i = 1, tonumber(ARGV[2]) do
  local id = string.format('e%07d', i)
  if kind == 'hash' then redis.call('HSET', 'k', id, pad)
  elseif kind == 'set' then redis.call('SADD', 'k', id .. pad)
  elseif kind == 'zset' then redis.call('ZADD', 'k', i * 7919 % 1000003, id .. pad)
  elseif kind == 'list' then redis.call('RPUSH', 'k', id .. pad)
  else redis.call('XADD', 'k', '*', 'f', id .. pad) end
end
"""


class Point(NamedTuple):
    elements: int
    each: int
    memory: float
    read: float
    delete: float


def run() -> None:
    for type_name, points in _measure_all(HELD_OUT, HELD_OUT_STRINGS):
        sizes = [(type_name, point.elements, point.each) for point in points]
        memory = [cost.memory_bytes(*size) for size in sizes]
        lengths = [point.each if type_name == "string" else point.elements for point in points]
        facts = [(type_name, length, round(point.memory)) for length, point in zip(lengths, points, strict=True)]
        predictions = {
            "memory": memory,
            "read": [cost.read_seconds(*each) for each in facts],
            "delete": [cost.delete_seconds(*each) for each in facts],
        }
        for figure, predicted in predictions.items():
            pairs = [(guess, getattr(point, figure)) for guess, point in zip(predicted, points, strict=True)]
            errors = sorted((abs(guess / real - 1), guess, real) for guess, real in pairs)
            (worst, guess, real), show = errors[-1], units.size if figure == "memory" else units.duration
            middle = median(error for error, _, _ in errors)
            errors_in_words = f"median {middle:.0%}, worst {worst:.0%} ({show(guess)} for {show(real)})"
            row(f"Cost model's error: {figure}, {type_name}, {len(points)} other sizes", errors_in_words)


def fit() -> None:
    for type_name, points in _measure_all(FITTED, FITTED_STRINGS):
        lines = [_line(points, "memory", 1, 0), *(_line(points, each, 1e9, UNNOTICED) for each in ("read", "delete"))]
        print(f'    "{type_name}": Costs({", ".join(f"Line({a:.3g}, {b:.3g})" for a, b in lines)}),', flush=True)


def _line(points: list[Point], figure: str, scale: float, floor: float) -> list[float]:
    """Per element and per byte, by least squares of the relative error. Neither may be negative."""
    terms = np.array([[point.elements, point.elements * point.each] for point in points], float)
    measured = np.array([getattr(point, figure) * scale for point in points])
    weights = 1 / (measured + floor * scale)
    terms, wanted = terms * weights[:, None], measured * weights
    both = np.linalg.lstsq(terms, wanted, rcond=None)[0]
    alone = np.diag(wanted @ terms / (terms**2).sum(axis=0))
    allowed = [each for each in (both, *alone) if min(each) >= 0]
    return list(min(allowed, key=lambda each: ((terms @ each - wanted) ** 2).sum()))


def _measure_all(sizes: list[tuple[int, int]], strings: list[int]) -> Iterator[tuple[str, list[Point]]]:
    for type_name in _READS:
        # Redis 8 sends a long string without copying it, and then only the link is busy. Older servers copy.
        with Server(flavour="redis-7" if type_name == "string" else "") as server:
            own = [(max(scaled(count), 1000), each) for count, each in sizes]
            own = [(1, max(scaled(length), 100)) for length in strings] if type_name == "string" else own
            yield type_name, [_measure(server, type_name, *size) for size in own]


def _measure(server: Server, type_name: str, elements: int, each: int) -> Point:
    reads, deletes = [], []
    with Connection(server.target, server.address, timeout=300) as connection:
        for _ in range(RUNS):
            fill: list[Any] = ["EVAL", _FILL, 0, type_name, elements, each]
            connection.call(*(["SET", "k", b"x" * each] if type_name == "string" else fill))
            memory = connection.call("MEMORY", "USAGE", "k", "SAMPLES", 0)
            reads.append(_seconds(server, connection, _READS[type_name]))
            deletes.append(_seconds(server, connection, ["DEL", "k"]))
    return Point(elements, each, memory, min(reads), min(deletes))


def _seconds(server: Server, connection: Connection, command: list[Any]) -> float:
    # In production a big key has not just been written: it is out of the processor's caches, and its reply needs
    # fresh pages.
    connection.call("MEMORY", "PURGE")
    np.ones(CACHE_BYTES, np.uint8).sum()
    server.client.config_resetstat()
    # Keywatch's own connection refuses a reply this large.
    server.client.execute_command(*command)
    return max(int(server.client.info("commandstats")[f"cmdstat_{command[0].lower()}"]["usec"]), 1) / 1e6
