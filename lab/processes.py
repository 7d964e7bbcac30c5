import random
import socket
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_random = random.SystemRandom()


def free_port() -> int:
    """Below the ephemeral range, with the port 10,000 higher free too, for a cluster's bus."""
    while True:
        port = _random.randrange(12000, 22000)
        try:
            with socket.create_server(("127.0.0.1", port)), socket.create_server(("127.0.0.1", port + 10000)):
                return port
        except OSError:
            continue


def wait_for(
    condition: Callable[[], T | None], seconds: float = 30, what: str = "the condition", every: float = 0.02
) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(every)
    return result
