"""One HTTP POST: to a checked address, within a deadline, and following no redirect."""

import json
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from django.conf import settings

from keywatch.notifications.addresses import resolve
from keywatch.notifications.channel import Undelivered

MOST_SECONDS = 10
MOST_REPLY_BYTES = 16 * 1024


def encode(payload: dict[str, Any]) -> bytes:
    return json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def post(url: str, body: bytes, headers: dict[str, str] | None = None) -> bytes:
    """The start of the reply, for the channel to judge. It is never shown or logged."""
    parts, deadline = urlsplit(url), time.monotonic() + MOST_SECONDS
    sent = {"Host": parts.netloc.rpartition("@")[2], "User-Agent": "Keywatch", "Content-Type": "application/json"}
    sent |= _login("Authorization", parts) | (headers or {})
    try:
        with _connection(parts, deadline) as connection:
            connection.request("POST", (parts.path or "/") + f"?{parts.query}" * bool(parts.query), body, sent)
            with connection.getresponse() as reply:
                _judge(reply)
                # The message has been taken, whatever becomes of the rest of the reply.
                with suppress(OSError, HTTPException):
                    return reply.read(MOST_REPLY_BYTES)
                return b""
    except (OSError, HTTPException) as error:
        raise Undelivered(why_unreachable(error, is_late=time.monotonic() >= deadline)) from None
    except ValueError as error:
        raise Undelivered(str(error), may_pass=False) from None


def code_in(reply: bytes, field: str) -> int:
    """For services that answer 200 and put their verdict in the body."""
    try:
        return int(json.loads(reply)[field]) % 10**9
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise Undelivered("The reply is not that of this service. Check the URL.", may_pass=False) from None


def why_unreachable(error: Exception, *, is_late: bool = False) -> str:
    if is_late or isinstance(error, TimeoutError):
        return f"There was no answer within {MOST_SECONDS} s."
    causes = (
        (socket.gaierror, "The host's name could not be resolved."),
        (ConnectionRefusedError, "The connection was refused."),
        (ssl.SSLCertVerificationError, "The server's certificate is not trusted, or is for another name."),
        (ssl.SSLError, "The TLS handshake failed."),
    )
    return next((cause for kind, cause in causes if isinstance(error, kind)), "The connection failed or broke off.")


def _judge(reply: HTTPResponse) -> None:
    status, wait = reply.status, reply.getheader("Retry-After", "")
    if 300 <= status < 400:
        raise Undelivered(f"The server answered {status}, and Keywatch follows no redirects.", may_pass=False)
    if not 200 <= status < 300:
        may_pass, seconds = status >= 500 or status in (408, 429), int(wait[:9]) if wait.isdecimal() else 0
        raise Undelivered(f"The server answered {status}.", may_pass=may_pass, wait_seconds=seconds)


@contextmanager
def _connection(parts: SplitResult, deadline: float) -> Iterator[HTTPConnection]:
    host, is_secure = parts.hostname or "", parts.scheme == "https"
    port, proxy = parts.port or (443 if is_secure else 80), urlsplit(settings.KEYWATCH_ALERT_PROXY)
    with ExitStack() as stack:
        if proxy.hostname:
            # Behind a proxy, outside names often resolve only there.
            with suppress(socket.gaierror):
                resolve(host)
            wire = stack.enter_context(_connect([proxy.hostname], proxy.port or 80))
        else:
            wire = stack.enter_context(_connect(resolve(host), port))
        # A socket's timeout starts again with each byte, so a server that drips could hold a worker for ever.
        guard = threading.Timer(deadline - time.monotonic(), _cut, [stack.enter_context(wire.dup())])
        guard.start()
        stack.callback(guard.cancel)
        if proxy.hostname:
            _tunnel(wire, f"[{host}]:{port}" if ":" in host else f"{host}:{port}", proxy)
        if is_secure:
            wire = stack.enter_context(ssl.create_default_context().wrap_socket(wire, server_hostname=host))
        connection = HTTPConnection(host, port)
        connection.sock = wire
        yield connection


def _connect(addresses: list[str], port: int) -> socket.socket:
    *others, last = addresses[:3]
    for address in others:
        with suppress(OSError):
            wire = socket.create_connection((address, port), MOST_SECONDS / 4)
            wire.settimeout(MOST_SECONDS)
            return wire
    return socket.create_connection((last, port), MOST_SECONDS)


def _tunnel(wire: socket.socket, target: str, proxy: SplitResult) -> None:
    headers = {"Host": target, **_login("Proxy-Authorization", proxy)}
    lines = [f"CONNECT {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    wire.sendall("\r\n".join(lines).encode())
    with HTTPResponse(wire, method="CONNECT") as reply:
        reply.begin()
        if reply.status != 200:
            raise Undelivered(f"The proxy answered {reply.status}.")


def _cut(wire: socket.socket) -> None:
    with suppress(OSError):
        wire.shutdown(socket.SHUT_RDWR)


def _login(header: str, parts: SplitResult) -> dict[str, str]:
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return {header: f"Basic {b64encode(login.encode()).decode()}"} if parts.username else {}
