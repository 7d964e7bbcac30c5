"""What `keywatch check --deploy` and `keywatch doctor` ask of logins, tokens and keys."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.db import DatabaseError

from keywatch import units
from keywatch.access.models import ApiToken
from keywatch.encryption import keys
from keywatch.keyring import CannotDecrypt


@register(Tags.security, deploy=True)
def check_settings(**_: Any) -> list[CheckMessage]:
    return list(_weak_settings())


@register(Tags.database, deploy=True)
def check_stored_secrets(**given: Any) -> list[CheckMessage]:
    try:
        return list(_stored_secrets()) if given.get("databases") else []
    except CannotDecrypt as error:
        return [Error(str(error), "Let Keywatch's user read it.", id="keywatch.E102")]
    except DatabaseError:
        return [Error("The database cannot be read.", "Check it, then run `keywatch prepare`.", id="keywatch.E103")]


def _weak_settings() -> Iterator[CheckMessage]:
    if settings.KEYWATCH_ALLOW_SELF_APPROVAL:
        hint = "Unset KEYWATCH_ALLOW_SELF_APPROVAL, unless yours is a team of one."
        yield Warning("People can approve their own requests.", hint, id="keywatch.W101")
    if "*" in settings.ALLOWED_HOSTS:
        yield Warning("Any host name is accepted.", "List the names in KEYWATCH_ALLOWED_HOSTS.", id="keywatch.W102")
    if any(network.prefixlen == 0 for network in settings.KEYWATCH_TRUSTED_PROXIES):
        hint = "List only your proxies in KEYWATCH_TRUSTED_PROXIES."
        yield Warning("Anyone can claim any address, and so dodge login throttling.", hint, id="keywatch.W103")


def _stored_secrets() -> Iterator[CheckMessage]:
    for key_id in sorted(keys.missing()):
        hint = "Restore the file of keys or KEYWATCH_ENCRYPTION_KEYS. `keywatch keys status` says what needs it."
        yield Error(f"The encryption key {key_id} is missing.", hint, id="keywatch.E101")
    if any(len(secret) < keys.SHORTEST_SECRET for secret in settings.KEYWATCH_KEYRING.secrets()[:1]):
        hint = f"Put a key of {keys.SHORTEST_SECRET} or more random characters first, and run `keywatch keys rotate`."
        yield Warning("The encryption key is short enough to guess.", hint, id="keywatch.W104")
    if endless := ApiToken.objects.filter(expires_at=None, revoked_at=None).count():
        hint = "Replace them on the page API tokens, and revoke the old ones."
        yield Warning(f"{units.count(endless, 'API token')} will never expire.", hint, id="keywatch.W105")
