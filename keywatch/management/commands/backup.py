import sys
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import Error

from keywatch import durable, schema, units
from keywatch.deployment import archive


class Command(BaseCommand):
    help = "Write Keywatch's own database to a file. It holds neither the encryption keys nor the backups of keys."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", help="a new file, or - for standard output")

    def handle(self, *, file: str, **options: Any) -> None:
        try:
            if unknown := schema.differences()[1]:
                raise CommandError(schema.NEWER.format(unknown[0]))
            if not schema.exists():
                raise CommandError("This database holds no Keywatch. See to KEYWATCH_HOME and KEYWATCH_DATABASE_URL.")
            rows = archive.write(sys.stdout.buffer) if file == "-" else _write_whole(Path(file))
        except OSError as error:
            raise CommandError(f"{file} cannot be written: {error.strerror}.") from None
        except Error as error:
            raise CommandError(f"The database cannot be read: {error}") from None
        said = f"Backed up {units.count(rows, 'row')}. Keep the encryption keys too, in another place."
        print(said, file=sys.stderr if file == "-" else self.stdout)


def _write_whole(path: Path) -> int:
    """The name appears only once the file is whole, and never in place of an earlier backup."""
    if path.exists():
        raise CommandError(f"{path} exists. Choose another name.")
    with durable.whole_file(path) as file:
        return archive.write(file)
