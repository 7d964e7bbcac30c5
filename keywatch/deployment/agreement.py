"""What the hosts of one deployment must agree on.

A host that is given no secrets makes its own in its home. On a shared database that would log users out at random,
and write passwords and backups that no other host can read. So the database remembers what the secrets look like.
"""

from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import connection
from django.utils.crypto import salted_hmac

from keywatch import home
from keywatch.deployment.models import Fingerprint

SECRET_KEY = "secret key"
DIFFERS = "This host's secret key differs from the one that the deployment uses."
FIX = (
    "Set KEYWATCH_SECRET_KEY to the same value on every host; a host that made its own has it in the file secret-key "
    "in its home. To change it on purpose, run `keywatch prepare --new-secret-key`."
)


def is_shared() -> bool:
    """SQLite lies in the home, beside the only secrets that there are."""
    return connection.vendor != "sqlite"


def secret_key_differs() -> bool:
    return Fingerprint.objects.filter(name=SECRET_KEY).exclude(digest=_digest()).exists()


def record_secret_key(*, replace: bool) -> None:
    """The first host to start sets it."""
    store = Fingerprint.objects.update_or_create if replace else Fingerprint.objects.get_or_create
    store(name=SECRET_KEY, defaults={"digest": _digest()})


def setup(*, uses_backups: bool) -> dict[str, Any]:
    """What a worker tells the others of itself."""
    own = {"version": version("keywatch")}
    return {**own, "backups": _backup_mark()} if uses_backups else own


def _digest() -> str:
    return salted_hmac("fingerprint", "", algorithm="sha256").hexdigest()[:16]


def _backup_mark() -> str:
    """Equal for workers that see the same files. Folders with one name may be on different disks, so each has a mark.

    A bucket goes by its name, since zones may reach it through different endpoints.
    """
    if url := settings.KEYWATCH_BACKUP_URL:
        return f"s3://{urlsplit(url).hostname}/{urlsplit(url).path.strip('/')}"
    folder = default_storage.path("")
    try:
        return f"the folder marked {home.secret('mark', folder)[:8]}"
    except OSError:
        return f"{folder}, which cannot be written"
