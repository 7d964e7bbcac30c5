"""Secrets, logins, and what browsers are told."""

from collections.abc import Callable
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

from keywatch import home
from keywatch.encryption.host_keyring import HostKeyring
from keywatch.servers.password_sources import parse_sources

env = environ.Env()


def _parsed(name: str, parse: Callable[[list[str]], Any], *default: str) -> Any:
    try:
        return parse([entry.strip() for entry in env.list(name, default=list(default))])
    except ValueError as error:
        raise ImproperlyConfigured(f"{name}: {error}") from None


DEBUG = False
SECRET_KEY = env.str("KEYWATCH_SECRET_KEY", "") or home.secret("secret-key")
KEYWATCH_KEYRING = HostKeyring(
    env.list("KEYWATCH_ENCRYPTION_KEYS", default=[]),
    Path(env.str("KEYWATCH_ENCRYPTION_KEYS_FILE", "") or home.folder() / "encryption-keys"),
)
KEYWATCH_SEALED_STORES = ["remediation.resealing.Backups"]
KEYWATCH_PASSWORD_SOURCES = _parsed("KEYWATCH_PASSWORD_SOURCES", parse_sources)
KEYWATCH_TRUSTED_PROXIES = _parsed(
    "KEYWATCH_TRUSTED_PROXIES",
    lambda entries: [ip_network(entry, strict=False) for entry in entries],
    "127.0.0.0/8",
    "::1",
)
KEYWATCH_ALLOW_SELF_APPROVAL = env.bool("KEYWATCH_ALLOW_SELF_APPROVAL", False)

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("KEYWATCH_ALLOWED_HOSTS", default=[])]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in env.list("KEYWATCH_ALLOWED_HOSTS", default=[])]
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
