"""Which URLs Keywatch will post to. Private networks are allowed, since that is where most receivers are."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from keywatch.notifications.channel import Endpoint

LONGEST_URL = 2000
# Clouds serve a machine's credentials at link-local addresses, and a few at these.
_METADATA = frozenset(map(ip_address, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254")))
_NAT64 = ip_network("64:ff9b::/96")
_NOT_A_URL = "Paste the whole URL, starting with https://."


def check_url(endpoint: Endpoint) -> tuple[Endpoint, str]:
    """A name that does not resolve now is let through: each delivery resolves and checks it again."""
    url = endpoint.address.strip()
    if len(url) > LONGEST_URL:
        raise ValueError(f"A URL has at most {LONGEST_URL:,} characters.")
    if not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError("A URL has no spaces, and only ASCII characters.")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise ValueError(_NOT_A_URL) from None
    if parts.scheme not in ("http", "https") or not host or port == 0:
        raise ValueError(_NOT_A_URL)
    with suppress(OSError):
        resolve(host)
    # The path and the query are the secret.
    return Endpoint(url, endpoint.secret.strip()), f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/…"


def resolve(host: str) -> list[str]:
    """The addresses to connect to. Use these and not the name, whose next answer may differ."""
    found = socket.getaddrinfo(host.partition("%")[0], None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if any(_is_refused(ip_address(address)) for address in addresses):
        raise ValueError("Keywatch does not send to link-local, multicast or cloud metadata addresses.")
    return addresses


def _is_refused(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return _is_refused(inner)
    return address.is_link_local or address.is_multicast or address.is_unspecified or address in _METADATA
