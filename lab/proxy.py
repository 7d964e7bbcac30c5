"""A TCP relay to one of the lab's servers that can add distance, or go silent."""

import asyncio
import threading
from contextlib import suppress
from typing import Self

from keywatch.servers.target import Address


class Proxy:
    """Set `silent` to swallow all traffic while the sockets stay open."""

    def __init__(self, port: int, round_trip: float = 0) -> None:
        self.silent = False
        self._port, self._delay = port, round_trip / 2
        started = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(started)], daemon=True)
        self._thread.start()
        started.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stopped.set)
        self._thread.join()

    async def _serve(self, started: threading.Event) -> None:
        self._loop, self._stopped = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = Address(*server.sockets[0].getsockname())
        self.url = f"redis://{self.address}"
        started.set()
        await self._stopped.wait()
        server.close()

    async def _relay(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(self._copy(from_client, to_server), self._copy(from_server, to_client))
        to_client.close()

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                if not self.silent:
                    self._loop.call_later(self._delay, writer.write, data)
        await asyncio.sleep(self._delay)
        writer.close()
