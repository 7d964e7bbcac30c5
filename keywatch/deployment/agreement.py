"""What the hosts of one deployment must agree on.

A host that is given no secrets makes its own in its home. On a shared database that would log users out at random,
and write passwords and backups that no other host can read. So the database remembers what the secrets look like.
"""

from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import connection, transaction
from django.utils.crypto import salted_hmac

from keywatch import home
from keywatch.deployment.models import Fingerprint

_DIFFERS = (
    "This host's {what} from what the deployment uses. Set {name} to the same value on every host; a host that made "
    "its own has it in the file {file} in its home. To change it on purpose, run `keywatch prepare --new-secrets`."
)
_SECRETS = {
    "KEYWATCH_SECRET_KEY": ("secret key differs", "secret-key"),
    "KEYWATCH_ENCRYPTION_KEYS": ("encryption keys all differ", "encryption-keys"),
}


def disagreements() -> list[str]:
    """One key in common is enough, since a rotation goes through lists that overlap."""
    own = _digests()
    return [
        _DIFFERS.format(what=_SECRETS[row.name][0], name=row.name, file=_SECRETS[row.name][1])
        for row in Fingerprint.objects.filter(name__in=own).order_by("name")
        if not set(row.digests) & set(own[row.name])
    ]


@transaction.atomic
def join(*, new_secrets: bool = False) -> list[str]:
    """Record this host's secrets as the deployment's, or say why not. The first host to start sets them."""
    # SQLite lies in the home, beside the only secrets that there are.
    if connection.vendor == "sqlite":
        return []
    rows = [Fingerprint(name, digests) for name, digests in _digests().items()]
    Fingerprint.objects.bulk_create(rows, ignore_conflicts=True)
    if not new_secrets and (sentences := disagreements()):
        transaction.set_rollback(True)
        return sentences
    Fingerprint.objects.bulk_update(rows, ["digests"])
    return []


def setup(*, uses_backups: bool) -> dict[str, Any]:
    """What a worker tells the others of itself."""
    keyring = settings.KEYWATCH_KEYRING
    own = {
        "version": version("keywatch"),
        "seals_with": keyring.key_id,
        "opens": list(getattr(keyring, "key_ids", [keyring.key_id])),
    }
    return {**own, "backups": _backup_mark()} if uses_backups else own


def _digests() -> dict[str, list[str]]:
    return {
        "KEYWATCH_SECRET_KEY": [salted_hmac("fingerprint", "", algorithm="sha256").hexdigest()[:16]],
        "KEYWATCH_ENCRYPTION_KEYS": list(
            getattr(settings.KEYWATCH_KEYRING, "key_ids", [settings.KEYWATCH_KEYRING.key_id])
        ),
    }


def _backup_mark() -> str:
    """Equal for workers that see the same files. Folders with one name may be on different disks, so each has a mark.

    A bucket goes by its name, since zones may reach it through different endpoints.
    """
    if url := settings.KEYWATCH_BACKUP_URL:
        return f"s3://{urlsplit(url).hostname}/{urlsplit(url).path.strip('/')}"
    return home.secret("mark", settings.STORAGES["default"]["OPTIONS"]["location"])[:16]
