"""Reading RDB files: whole processes, against redis-check-rdb on the same file.

The files take minutes to make, so they are kept under .tools/. `make bench ONLY=rdb.prepare` only makes them.
"""

import csv
import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from statistics import median

from bench.measure import Run, row, scaled, timed
from keywatch.servers.connection import Command
from lab.keyspaces import collection, load, shop, small_keys
from lab.programs import SERVER_PACKAGES, TOOLS, redis_program
from lab.servers import Server

SCAN = [sys.executable, "-m", "keywatch", "scan", "--json"]
ROUNDS = 3
MOST_MEGABYTES, MOST_SIZE_ERROR = 400, 0.1


def _huge(keys_of_each_type: int, length: int) -> Iterator[Command]:
    for number in range(keys_of_each_type):
        for kind in ("hash", "set", "zset", "list"):
            yield from collection(kind, f"huge:{kind}:{number}", scaled(length))


def _tiny() -> Iterator[Command]:
    for start in range(0, scaled(10_000_000), 500):
        yield ["MSET", *(part for n in range(start, start + 500) for part in (f"k:{n}", n % 1000))]


def _compressed() -> Iterator[Command]:
    for n in range(scaled(1_000_000)):
        token = hashlib.md5(b"%d" % n).hexdigest()
        items = "".join(f'{{"sku": "{n}-{item}", "token": "{token}", "in_stock": true}}, ' for item in range(25))
        yield ["SET", f"product:{n}:json", items]


def _worded() -> Iterator[Command]:
    letters = str.maketrans("0123456789", "ghijklmnop")
    return (["SET", f"user:{str(n).translate(letters)}:name", n] for n in range(scaled(1_000_000)))


# What is in each file, and how many times faster than redis-check-rdb it must be read.
FILES: dict[str, tuple[str, Callable[[], Iterable[Command]], int | None]] = {
    "mixed": ("10M mixed keys, four of 1M elements", lambda: chain(small_keys(scaled(10**7)), _huge(1, 10**6)), 4),
    "tiny": ("10M tiny keys", _tiny, 2),
    "huge": ("four keys of 5M elements", lambda: _huge(1, 5_000_000), 2),
    "compressed": ("1M compressed strings of 2 kB", _compressed, 2),
    "small": ("1M mixed keys, four of 1M elements", lambda: chain(small_keys(scaled(10**6)), _huge(1, 10**6)), None),
    "worded": ("1M keys whose IDs are words", _worded, None),
}


def _file(name: str) -> Path:
    path = TOOLS / "rdb-bench" / f"{name}-{scaled(1000)}.rdb"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with Server() as server:
            load(server, FILES[name][1]())
            server.client.save()
            shutil.move(server.folder / "dump.rdb", path)
    return path


def prepare() -> None:
    for name in FILES:
        _file(name)


def _median(runs: list[Run]) -> float:
    return median(run.seconds for run in runs)


def speed() -> None:
    # The first run may compile the reader.
    timed([*SCAN, str(_file("small"))])
    for name, (what, _, least) in FILES.items():
        path = _file(name)
        commands = [*SCAN, str(path)], [str(redis_program("redis-check-rdb")), str(path)]
        ours, theirs = map(list, zip(*([timed(command) for command in commands] for _ in range(ROUNDS)), strict=True))
        keys, ratio = json.loads(ours[0].output)["keys_scanned"], _median(theirs) / _median(ours)
        if f"{keys} keys read".encode() not in theirs[0].output:
            raise RuntimeError(f"redis-check-rdb did not find {keys} keys in {path}")
        measured = f"{_median(ours):.2f} s against {_median(theirs):.2f} s: {ratio:.1f}x"
        what = f"RDB, {what} ({path.stat().st_size / 1e6:.0f} MB)"
        row(what, measured, f"{least}x redis-check-rdb" if least else "", ratio >= least if least else None)
        peak = max(run.peak_megabytes for run in ours)
        row("... resident memory", f"{peak:.0f} MB", f"under {MOST_MEGABYTES} MB", peak < MOST_MEGABYTES)


def accuracy() -> None:
    for flavour in SERVER_PACKAGES:
        with Server(flavour=flavour) as server, tempfile.TemporaryDirectory() as folder:
            load(server, shop(scaled(120_000)))
            server.client.save()
            report = json.loads(
                timed([*SCAN, str(server.folder / "dump.rdb"), "--all-keys", f"{folder}/keys.csv"]).output
            )
            with open(f"{folder}/keys.csv") as listing:
                names = [key["key"] for key in csv.DictReader(listing)]
            pipeline = server.client.pipeline(transaction=False)
            for name in names:
                pipeline.memory_usage(name, samples=0)
            real = dict(zip(names, pipeline.execute(), strict=True))
        total = report["bytes"] / sum(real.values()) - 1
        worst = max((key["bytes"] / real[key["key"]] - 1 for key in report["big_keys"]), key=abs)
        measured = f"total {total:+.1%}, worst of {len(report['big_keys'])} big keys {worst:+.1%}"
        met = max(abs(total), abs(worst)) <= MOST_SIZE_ERROR
        row(f"RDB size error, {report['sources'][0]['server']}", measured, "within 10%", met)


def run() -> None:
    speed()
    accuracy()
