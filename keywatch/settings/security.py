"""Secrets, logins, and what browsers are told."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

from keywatch import home
from keywatch.access.openid.groups import parse_grants
from keywatch.encryption.host_keyring import HostKeyring
from keywatch.servers.password_sources import parse_sources

env = environ.Env()


def _parsed(name: str, parse: Callable[[list[str]], Any], default: str = "") -> Any:
    try:
        text = env.str(name, default)
        # A group's name may have commas, as LDAP's do.
        return parse([entry.strip() for entry in text.split(";" if ";" in text else ",") if entry.strip()])
    except ValueError as error:
        raise ImproperlyConfigured(f"{name}: {error}") from None


def _secret(name: str) -> str:
    """django-environ takes a value that starts with $ for the name of another variable, and would drop it."""
    return os.environ.get(name, "")


DEBUG = False
SECRET_KEY = _secret("KEYWATCH_SECRET_KEY") or home.secret("secret-key")
KEYWATCH_KEYRING = HostKeyring(
    _secret("KEYWATCH_ENCRYPTION_KEYS").split(","),
    Path(env.str("KEYWATCH_ENCRYPTION_KEYS_FILE", "") or home.folder() / "encryption-keys"),
)
KEYWATCH_SEALED_STORES = ["remediation.resealing.Backups"]
KEYWATCH_PASSWORD_SOURCES = _parsed("KEYWATCH_PASSWORD_SOURCES", parse_sources)
KEYWATCH_TRUSTED_PROXIES = _parsed(
    "KEYWATCH_TRUSTED_PROXIES",
    lambda entries: [ip_network(entry, strict=False) for entry in entries],
    "127.0.0.0/8, ::1",
)
KEYWATCH_ALLOW_SELF_APPROVAL = env.bool("KEYWATCH_ALLOW_SELF_APPROVAL", False)
KEYWATCH_API_CALLS_PER_MINUTE = env.int("KEYWATCH_API_CALLS_PER_MINUTE", 6000)
# Room for the 4 MiB of names that a request for a remedy may hold, in Base64.
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 1024**2
KEYWATCH_UPLOAD_ROUTES = ["api/v1/instances/<int:pk>/snapshots", "admin/scans/instance/<int:pk>/snapshots/upload/"]

KEYWATCH_ALLOWED_HOSTS = _parsed("KEYWATCH_ALLOWED_HOSTS", list)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *KEYWATCH_ALLOWED_HOSTS]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in KEYWATCH_ALLOWED_HOSTS]
# A Keywatch that has a name is reached over a network.
_https = env.bool("KEYWATCH_HTTPS", bool(set(KEYWATCH_ALLOWED_HOSTS) - set(ALLOWED_HOSTS[:3])))
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _https
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = _https
SECURE_HSTS_SECONDS = 365 * 86400 if _https else 0
# Probes and Prometheus call each process directly.
SECURE_REDIRECT_EXEMPT = ["^healthz$", "^metrics$"]
# The first middleware drops this header unless a trusted proxy sent it.
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
SESSION_COOKIE_AGE = int(env.float("KEYWATCH_SESSION_HOURS", 12) * 3600)

KEYWATCH_OIDC_ISSUER = env.str("KEYWATCH_OIDC_ISSUER", "").strip()
KEYWATCH_OIDC_CLIENT_ID = env.str("KEYWATCH_OIDC_CLIENT_ID", "")
KEYWATCH_OIDC_CLIENT_SECRET = _secret("KEYWATCH_OIDC_CLIENT_SECRET")
KEYWATCH_OIDC_SCOPES = env.str("KEYWATCH_OIDC_SCOPES", "openid profile email")
KEYWATCH_OIDC_GROUPS_CLAIM = env.str("KEYWATCH_OIDC_GROUPS_CLAIM", "groups")
KEYWATCH_OIDC_GROUPS = _parsed("KEYWATCH_OIDC_GROUPS", parse_grants)
KEYWATCH_OIDC_SESSION = timedelta(hours=env.float("KEYWATCH_OIDC_SESSION_HOURS", 4))
KEYWATCH_OIDC_TOKEN_GRACE = timedelta(days=env.float("KEYWATCH_OIDC_TOKEN_DAYS", 7))
if KEYWATCH_OIDC_ISSUER and not (KEYWATCH_OIDC_CLIENT_ID and KEYWATCH_OIDC_CLIENT_SECRET and KEYWATCH_OIDC_GROUPS):
    raise ImproperlyConfigured("Single sign-on also needs KEYWATCH_OIDC_CLIENT_ID, _CLIENT_SECRET and _GROUPS.")
if KEYWATCH_OIDC_ISSUER and not re.match(r"https://|http://(localhost|127\.0\.0\.1)([:/]|$)", KEYWATCH_OIDC_ISSUER):
    raise ImproperlyConfigured("KEYWATCH_OIDC_ISSUER must start with https://.")

LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
