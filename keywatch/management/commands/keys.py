from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from keywatch.encryption import keys
from keywatch.encryption.models import EncryptionKey
from keywatch.keyring import CannotDecrypt
from keywatch.refusals import Refusal
from keywatch.schema import migrate


class Command(BaseCommand):
    help = "Show and rotate the keys that encrypt passwords, destinations and backups."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("status", help="say what each key has encrypted, and which can go")
        verbs.add_parser("add", help="put a new key at the top of the file of keys")
        verbs.add_parser("rotate", help="re-encrypt everything with the first key; safe to stop and run again")
        verbs.add_parser("give-up", help="stop waiting for a key that is lost").add_argument("key_id")

    def handle(self, *, verb: str, **options: Any) -> None:
        migrate()
        problems = 0
        try:
            if verb == "add":
                settings.KEYWATCH_KEYRING.add_key()
            elif verb == "give-up":
                keys.give_up(options["key_id"].strip().lower())
            elif verb == "rotate":
                for sentence in keys.rotate():
                    problems += 1
                    self.stderr.write(sentence)
            self._show_keys()
        except (CannotDecrypt, Refusal) as error:
            raise CommandError(str(error)) from None
        if problems:
            raise CommandError("Not everything was re-encrypted. Keep the old keys, and run this again later.")

    def _show_keys(self) -> None:
        held, uses, missing = settings.KEYWATCH_KEYRING.key_ids, keys.uses(), keys.missing()
        sealing = EncryptionKey.objects.values_list("key_id", flat=True).first()
        for key_id in dict.fromkeys([*held, *sorted(missing), *uses]):
            if key_id not in held:
                verdict = "MISSING: restore it" if key_id in missing else "given up as lost"
            elif key_id == (sealing or held[0]):
                verdict = "encrypts now"
            elif key_id == held[0]:
                verdict = "new: once every process has it, run `keywatch keys rotate`"
            else:
                verdict = "still needed" if key_id in uses else "can go, unless an older backup of Keywatch needs it"
            place = f"key {held.index(key_id) + 1} of {len(held)}" if key_id in held else "not here"
            counts = "".join(f"; {name}: {items:,}" for name, items in uses.get(key_id, {}).items())
            self.stdout.write(f"{key_id} ({place}): {verdict}{counts}")
        if not held and not missing:
            self.stdout.write("Nothing has been encrypted yet, and there is no key.")
