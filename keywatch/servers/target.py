"""Where a deployment is and how to log in, and the URL form of that."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

DEFAULT_PORT, SENTINEL_PORT = 6379, 26379
LONGEST_URL = 4096
_ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,9}))?")
# The user part runs to the last @, because people paste passwords with @, / and # unescaped.
_URL = re.compile(r"(?:(?P<scheme>[a-zA-Z+]+)://)?(?:(?P<user>.*)@)?(?P<place>[^@?]*)(?:\?(?P<query>.*))?", re.S)
_SCHEME = re.compile(r"(?:(?:redis|valkey)(?P<tls>s)?)?\+?(?P<form>sentinel|unix|socket)?")
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = (
    "db",
    "username",
    "password",
    "service",
    "sentinel_username",
    "sentinel_password",
    "ssl_cert_reqs",
)


class Address(NamedTuple):
    """A host and port, or a Unix socket's path with port 0."""

    host: str
    port: int = 0

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> "Address":
        text = text.strip()
        if text.startswith("/") and text.isprintable():
            return cls(text)
        match = _ADDRESS.fullmatch(text)
        if not match:
            raise ValueError("The address must look like host, host:6379, [::1]:6379 or /path/to/socket.")
        port = int(match["port"] or default_port)
        if not 0 < port < 65536:
            raise ValueError("The port must be between 1 and 65535.")
        return cls((match["v6"] or match["name"]).lower(), port)


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)
    # Asked on each connection, in place of `password`.
    fetch_password: Callable[[], str] | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return bool(self.username or self.password or self.fetch_password)


@dataclass(frozen=True)
class Tls:
    """Certificates and key are PEM text."""

    verify: bool = True
    ca: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    private_key: str = field(default="", repr=False)


@dataclass(frozen=True)
class Target:
    address: Address
    login: Login = Login()
    tls: Tls | None = None
    # None means every database.
    db: int | None = None
    sentinel_service: str = ""
    sentinel_login: Login = Login()
    # From the address that a node announces to the one that reaches it.
    address_map: Mapping[Address, Address] = field(default_factory=dict)
    # Cluster nodes or Sentinels that the server has named, to ask when `address` is down.
    peers: tuple[Address, ...] = ()
    # Only a backup has to read values of any size.
    reads_whole_values: bool = False

    @property
    def url(self) -> str:
        """Without the login, so it is safe to show."""
        if not self.address.port:
            return f"unix://{self.address}" + ("" if self.db is None else f"?db={self.db}")
        scheme = ("rediss" if self.tls else "redis") + ("+sentinel" if self.sentinel_service else "")
        path = [quote(self.sentinel_service), "" if self.db is None else str(self.db)]
        return "/".join([f"{scheme}://{self.address}", *filter(None, path)])


def parse_url(url: str, *, may_read_files: bool = False) -> Target:
    """Errors never quote the URL, which may hold a password."""
    match = _URL.fullmatch(url.strip()) if len(url) <= LONGEST_URL else None
    scheme = match and _SCHEME.fullmatch((match["scheme"] or "").lower())
    if not match or not scheme:
        raise ValueError("The URL must start with redis://, rediss://, redis+sentinel:// or unix://.")
    options = dict(parse_qsl((match["query"] or "").replace("+", "%2B")))
    if not options.keys() <= {*_OPTIONS, *(_FILE_OPTIONS if may_read_files else ())}:
        raise ValueError(f"The URL has an option that is not known here. Use {', '.join(_OPTIONS)}.")

    place, service, db = match["place"], options.get("service", ""), options.get("db", "")
    if place.startswith("/") and (scheme["form"] in ("unix", "socket") or not match["scheme"]):
        address = Address.parse(unquote(place))
    else:
        host, *path = place.rstrip("/").split("/")
        is_sentinel = scheme["form"] == "sentinel"
        address = Address.parse(host, SENTINEL_PORT if is_sentinel else DEFAULT_PORT)
        if is_sentinel and path:
            service = unquote(path.pop(0))
        db = "/".join(path) or db
    if db and not re.fullmatch("[0-9]{1,9}", db):
        raise ValueError("The database in the URL must be a number, as in redis://host:6379/0.")

    # As for redis-cli, a user part with no colon is a password.
    username, colon, password = (match["user"] or "").partition(":")
    if not colon:
        username, password = "", username
    tls = None
    if scheme["tls"]:
        ca, certificate, key = (Path(options[name]).read_text() if name in options else "" for name in _FILE_OPTIONS)
        tls = Tls(options.get("ssl_cert_reqs", "").lower() not in ("none", "cert_none"), ca, certificate, key)
    return Target(
        address,
        Login(unquote(username) or options.get("username", ""), unquote(password) or options.get("password", "")),
        tls,
        int(db) if db else None,
        service,
        Login(options.get("sentinel_username", ""), options.get("sentinel_password", "")),
    )


def parse_address_map(text: str) -> dict[Address, Address]:
    """Pairs like `10.0.0.5:6379 = gateway:7001`, one to a line or separated by commas."""
    pairs = [re.split("=>?|->", entry) for entry in re.split("[\n,;]", text) if entry.strip()]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("Write each pair as announced=reachable, like 10.0.0.5:6379=gateway:7001.")
    return {Address.parse(announced): Address.parse(reachable) for announced, reachable in pairs}
