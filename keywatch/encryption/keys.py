"""Which key seals, which keys are still needed, and moving everything to a new one."""

from collections import Counter
from collections.abc import Iterator

from django.conf import settings
from django.db import transaction

from keywatch import clock
from keywatch.audit.trail import record
from keywatch.encryption.models import EncryptionKey
from keywatch.encryption.stores import every_store
from keywatch.keyring import CannotDecrypt, lacking
from keywatch.refusals import Refusal

SHORTEST_SECRET = 32


def establish() -> str:
    """The ID of the key that seals. A key is made only for a database that has never had one."""
    keyring = settings.KEYWATCH_KEYRING
    sealing = EncryptionKey.objects.first() or _adopt_first_key()
    if sealing.key_id not in keyring.key_ids:
        raise lacking(sealing.key_id)
    return sealing.key_id


def uses() -> dict[str, Counter[str]]:
    """Per key, how many items of each store it has sealed."""
    found: dict[str, Counter[str]] = {}
    for store in every_store():
        for key_id, items in store.uses().items():
            found.setdefault(key_id, Counter())[store.name] += items
    return found


def missing() -> set[str]:
    """The keys that the database needs, this process lacks, and the operator has not given up."""
    known = list(EncryptionKey.objects.all())
    needed = {*uses(), *(key.key_id for key in known[:1])}
    return needed - {*settings.KEYWATCH_KEYRING.key_ids, *(key.key_id for key in known if key.is_lost)}


def rotate() -> Iterator[str]:
    """Make the first of this process's keys the one that seals, and re-encrypt all else. Yields what has to stay.

    Each item moves in one step, so this may be stopped anywhere and run again.
    """
    keyring = settings.KEYWATCH_KEYRING
    if not keyring.key_ids:
        raise Refusal("There is no key to rotate to. Make one with `keywatch keys add`.")
    key_id, sealing = keyring.key_ids[0], EncryptionKey.objects.first()
    if not sealing or sealing.key_id != key_id:
        if len(keyring.secrets()[0]) < SHORTEST_SECRET:
            raise Refusal(f"The new key must be at least {SHORTEST_SECRET} random characters.")
        with transaction.atomic():
            fields = {"seals_since": clock.now(), "is_lost": False}
            key, _ = EncryptionKey.objects.update_or_create(key_id=key_id, defaults=fields)
            record(None, "encryptionkey.rotated", key, f"The key {key_id} encrypts from now on.")
    for store in every_store():
        yield from store.reseal(key_id)


@transaction.atomic
def give_up(key_id: str) -> None:
    """Deletes nothing. The key's backups then run out as others do, and the checks stop asking for it."""
    sealing = EncryptionKey.objects.first()
    if key_id not in missing():
        raise Refusal(f"{key_id[:40]} is not a missing key. `keywatch keys status` lists them.")
    if not sealing or sealing.key_id == key_id:
        raise Refusal("Move to a new key first, with `keywatch keys add` and `keywatch keys rotate`.")
    earlier = {"seals_since": sealing.seals_since.replace(year=2000), "is_lost": True}
    key, _ = EncryptionKey.objects.update_or_create(key_id=key_id, defaults={"is_lost": True}, create_defaults=earlier)
    record(None, "encryptionkey.given_up", key, f"Gave up the key {key_id} as lost.")


def _adopt_first_key() -> EncryptionKey:
    """A database from before keys were recorded shows by its data which ones are its own."""
    keyring, used = settings.KEYWATCH_KEYRING, uses()
    if used and not used.keys() & set(keyring.key_ids):
        raise lacking(min(used))
    if not keyring.key_ids:
        keyring.add_key(only_if_first=True)
    if not keyring.key_ids:
        raise CannotDecrypt(f"The file of encryption keys, {keyring.file}, is empty. Run `keywatch keys add`.")
    return EncryptionKey.objects.get_or_create(key_id=keyring.key_ids[0], defaults={"seals_since": clock.now()})[0]
