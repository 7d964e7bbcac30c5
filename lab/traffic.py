"""Traffic for the lab's servers, from processes that count what they send."""

import multiprocessing
import socket
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from keywatch.servers.connection import Command, pack
from lab.servers import Server

_processes = multiprocessing.get_context("spawn")
_END, _ANSWER = pack([["ECHO", "end of batch"]]), b"end of batch\r\n"


def product(number: int) -> bytes:
    return b"product:%d" % number


def zipf(keys: int, draws: int, seed: int = 1, exponent: float = 1.0) -> list[bytes]:
    """Key names, where the nth most popular comes 1/n as often as the first. Numbers say nothing of popularity."""
    random = np.random.default_rng(seed)
    weights = np.cumsum(1 / np.arange(1, keys + 1) ** exponent)
    ranks = np.searchsorted(weights, random.random(draws) * weights[-1])
    return [product(number) for number in random.permutation(keys)[ranks].tolist()]


class Traffic:
    """Sends `commands` over and over, in batches, with a `pause` after each. With none it saturates the server."""

    def __init__(
        self, server: Server, commands: Sequence[Command], *, batch: int = 20, pause: float = 0.004, setup: Any = ()
    ) -> None:
        self._batches = [commands[start : start + batch] for start in range(0, len(commands), batch)]
        self._sent = _processes.RawValue("q", 0)
        setup = [*[["AUTH", server.password]] * bool(server.password), *setup]
        packed = [pack(each) + _END for each in self._batches]
        arguments = server.port, pack(setup), packed, pause, self._sent
        self._process = _processes.Process(target=_send, args=arguments, daemon=True)
        self._process.start()
        while not self.position:
            assert self._process.is_alive()
            time.sleep(0.01)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    @property
    def position(self) -> int:
        """Batches that have been answered."""
        return self._sent.value

    def sent_between(self, start: int, end: int) -> Counter[Any]:
        """Commands per key between two positions."""
        rounds, rest = divmod(end - start, len(self._batches))
        whole = Counter(command[1] for batch in self._batches for command in batch) if rounds else Counter()
        counts = Counter({key: times * rounds for key, times in whole.items()})
        counts.update(each[1] for at in range(start, start + rest) for each in self._batches[at % len(self._batches)])
        return counts


def _send(port: int, setup: bytes, batches: list[bytes], pause: float, sent: Any) -> None:
    """Flat out, a second connection keeps the server busy while the first one's replies are read."""
    links = [socket.create_connection(("127.0.0.1", port)) for _ in range(1 if pause else 2)]
    for number, link in enumerate(links):
        link.sendall(setup + batches[number % len(batches)])
    while multiprocessing.parent_process().is_alive():
        for link in links * (1 if pause else 50):
            tail = b""
            while not tail.endswith(_ANSWER):
                if not (data := link.recv(1 << 20)):
                    return
                tail = tail[-20:] + data[-20:]
            sent.value += 1
            if pause:
                time.sleep(pause)
            link.sendall(batches[(sent.value + len(links) - 1) % len(batches)])
