"""The options and the socket that `serve` and `web` share."""

import argparse
import socket

from keywatch.servers.target import Address


def parser_for(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"keywatch {command}", description=description)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    return parser


def listen(parser: argparse.ArgumentParser, host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        parser.exit(1, f"Cannot listen on {host} port {port}: {error}\nChoose another with --port.\n")


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://{Address('localhost' if host in ('0.0.0.0', '::') else host, port)}"
