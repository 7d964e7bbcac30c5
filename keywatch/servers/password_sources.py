"""Passwords that the operator keeps outside Keywatch, and the addresses that a password may go to."""

import ipaddress
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from keywatch.servers.errors import Unreachable
from keywatch.servers.target import Address

LONGEST_PASSWORD = 16 * 1024
_SOURCE = re.compile(r"\s*([\w-]{1,60})\s*=\s*(/\S+|env:\w+)\s+for\s+(\S.*)", re.S)


@dataclass(frozen=True)
class Hosts:
    """Entries like `cache.internal`, `cache.internal:6380`, `*.cache.internal`, `10.0.3.0/24` or a socket's path."""

    entries: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self.entries)

    @classmethod
    def parse(cls, text: str) -> "Hosts":
        entries = tuple(entry if entry[0] == "/" else entry.lower() for entry in re.findall(r"[^\s,;]+", text))
        for entry in entries:
            try:
                _admits(entry, Address("", 0))
            except ValueError:
                raise ValueError(
                    f"“{entry[:60]}” is not a host. Write them like cache-1:6379, *.cache.internal or 10.0.3.0/24."
                ) from None
        return cls(entries)

    def admit(self, addresses: Iterable[Address]) -> bool:
        return all(any(_admits(entry, address) for entry in self.entries) for address in addresses)


def _admits(entry: str, address: Address) -> bool:
    """Names are never resolved: whoever owns a name decides what it resolves to next."""
    if entry.startswith("/"):
        return address == Address.parse(entry)
    if "/" in entry:
        network = ipaddress.ip_network(entry, strict=False)
        try:
            return ipaddress.ip_address(address.host) in network
        except ValueError:
            return False
    allowed = Address.parse(entry.removeprefix("*."), address.port or 1)
    is_named = address.host.endswith(f".{allowed.host}") if entry.startswith("*.") else address.host == allowed.host
    return is_named and address.port == allowed.port


@dataclass(frozen=True)
class PasswordSource:
    name: str
    # A file's path, or `env:` and a variable's name.
    place: str
    hosts: Hosts

    def read(self) -> str:
        """A source that is being replaced comes back, so its absence counts as a passing fault."""
        try:
            if self.place.startswith("env:"):
                password = os.environ.get(self.place.removeprefix("env:"), "")
            else:
                with Path(self.place).open() as file:
                    password = file.read(LONGEST_PASSWORD + 1)
        except (OSError, UnicodeError):
            raise Unreachable(f"The password source {self.name} cannot be read on this host.") from None
        if not 0 < len(password := password.rstrip("\r\n")) <= LONGEST_PASSWORD:
            raise Unreachable(f"The password source {self.name} is empty on this host, or holds more than a password.")
        return password


def parse_sources(entries: Iterable[str]) -> dict[str, PasswordSource]:
    sources = {}
    for entry in entries:
        if not (match := _SOURCE.fullmatch(entry)):
            raise ValueError("Write each as NAME=/FILE for HOSTS, or NAME=env:VARIABLE for HOSTS.")
        sources[match[1]] = PasswordSource(match[1], match[2], Hosts.parse(match[3]))
    return sources
