"""Who a request is from. Anyone can send X-Forwarded-* headers, so they count only from the operator's proxies."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from django.conf import settings
from django.http import HttpRequest

from keywatch.servers.target import Address

IpAddress = IPv4Address | IPv6Address


def comes_through_proxy(request: HttpRequest) -> bool:
    return _is_proxy(_peer(request))


def client_network(request: HttpRequest) -> str:
    """An IPv6 client has a whole /64 to choose from."""
    client = _client(request)
    return str(ip_network((client, 64), strict=False) if client.version == 6 else client)


def hides_its_clients(request: HttpRequest) -> bool:
    """It came from a proxy that names no client, or from what looks like a proxy that the operator has not listed."""
    is_unlisted = (
        "X-Forwarded-For" in request.headers and _peer(request).is_private and not comes_through_proxy(request)
    )
    return is_unlisted or _is_proxy(_client(request))


def _client(request: HttpRequest) -> IpAddress:
    """Each proxy appends its caller, so all that is left of the first stranger is the stranger's own word."""
    client, chain = _peer(request), request.headers.get("X-Forwarded-For", "").split(",")
    with suppress(ValueError):
        while chain and _is_proxy(client):
            client = _parse(chain.pop().strip())
    return client


def _peer(request: HttpRequest) -> IpAddress:
    # A Unix socket has no address, and is as local as loopback.
    return _parse(request.META.get("REMOTE_ADDR") or "127.0.0.1")


def _parse(text: str) -> IpAddress:
    """Some proxies add the port."""
    address = ip_address(text if text.count(":") > 1 and "[" not in text else Address.parse(text).host)
    return getattr(address, "ipv4_mapped", None) or address


def _is_proxy(address: IpAddress) -> bool:
    return any(address in network for network in settings.KEYWATCH_TRUSTED_PROXIES)
