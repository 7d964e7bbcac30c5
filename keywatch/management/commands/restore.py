import sys
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import Error

from keywatch.deployment import archive, restoring
from keywatch.encryption import keys
from keywatch.keyring import lacking
from keywatch.refusals import Refusal


class Command(BaseCommand):
    help = "Fill the database from `keywatch backup`. Every approval that has not run its course is voided."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", help="or - for standard input")
        parser.add_argument("--replace", action="store_true", help="lose what the database holds now")

    def handle(self, *, file: str, replace: bool, **options: Any) -> None:
        try:
            with sys.stdin.buffer if file == "-" else open(file, "rb") as source:
                restoring.restore(source, replace=replace)
        except OSError as error:
            raise CommandError(f"{file} cannot be read: {error.strerror}.") from None
        except (Refusal, archive.Unreadable) as error:
            raise CommandError(f"{error} Nothing was changed.") from None
        except Error as error:
            raise CommandError(f"The database refused the restore, and nothing was changed: {error}") from None
        self.stdout.write("Restored. Unfinished requests need approval again, and standing approvals are revoked.")
        for key_id in sorted(keys.missing()):
            self.stderr.write(str(lacking(key_id)))
