"""How alerts leave, and what is masked in them."""

from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from keywatch.settings.security import KEYWATCH_ALLOWED_HOSTS

env = environ.Env()

KEYWATCH_API_RENDERER = "scans.masking.Renderer"
KEYWATCH_MASK_KEEPS = frozenset(word.strip().lower() for word in env.list("KEYWATCH_MASK_KEEPS", default=[]))

_named = [f"https://{host}" for host in KEYWATCH_ALLOWED_HOSTS if host[:1] not in ".*"]
_urls = [env.str("KEYWATCH_URL", ""), *_named, env.str("KEYWATCH_SERVED_AT", "")]
# Where the links in alerts lead. Empty for no links.
KEYWATCH_URL = next(filter(None, _urls), "").strip().rstrip("/")
if KEYWATCH_URL and not KEYWATCH_URL.startswith(("http://", "https://")):
    raise ImproperlyConfigured("Write KEYWATCH_URL like https://keywatch.example.com.")

KEYWATCH_ALERT_PROXY = env.str("KEYWATCH_ALERT_PROXY", "")
if KEYWATCH_ALERT_PROXY and urlsplit(KEYWATCH_ALERT_PROXY).scheme != "http":
    raise ImproperlyConfigured("Write KEYWATCH_ALERT_PROXY like http://proxy.example.com:3128.")

KEYWATCH_EMAIL_URL = env.str("KEYWATCH_EMAIL_URL", "")
if KEYWATCH_EMAIL_URL and urlsplit(KEYWATCH_EMAIL_URL).scheme not in ("smtp", "smtp+tls", "smtp+ssl"):
    raise ImproperlyConfigured("KEYWATCH_EMAIL_URL starts with smtp+tls://, smtp+ssl:// or smtp://.")
KEYWATCH_EMAIL_FROM = env.str("KEYWATCH_EMAIL_FROM", "")
if KEYWATCH_EMAIL_URL and "@" not in KEYWATCH_EMAIL_FROM:
    raise ImproperlyConfigured("With KEYWATCH_EMAIL_URL, set KEYWATCH_EMAIL_FROM to the address that alerts come from.")
