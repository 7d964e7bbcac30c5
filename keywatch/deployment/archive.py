"""A copy of Keywatch's own database that either engine can take.

Format 1: Zstandard over lines of JSON. First comes a header. Each table is then an object that names its columns,
followed by its rows as lists. The last line counts the rows, so a file that was cut short is known. The tables are
those of the migrations that the database had, so a newer Keywatch can read it by migrating afterwards.
"""

import io
import json
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from importlib.metadata import version
from typing import IO, Any

import zstandard
from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.models import AutoField, Model
from django.utils import timezone
from django.utils.duration import duration_string

from keywatch import formats
from keywatch.deployment import sequences

FORMAT = 1
# A row may hold a report of some megabytes.
ROWS_AT_ONCE = 200
DAMAGED = "This is not a whole backup of Keywatch: it is damaged, cut short, or another kind of file."


class Unreadable(Exception):
    pass


def tables(migrations: list[list[str]]) -> dict[str, type[Model]]:
    """Every model as those migrations left it, by its table's name. A stolen backup must hold no session."""
    transient = {model._meta.db_table for model in apps.get_models() if getattr(model, "is_transient", False)}
    state = MigrationLoader(None).project_state([(app, name) for app, name in migrations])
    models = state.apps.get_models(include_auto_created=True)
    kept = {model._meta.db_table: model for model in models if model._meta.managed and not model._meta.proxy}
    return {name: kept[name] for name in sorted(kept.keys() - transient - {"django_session"})}


def write(file: IO[bytes]) -> int:
    """Returns the number of rows. Keywatch may go on running: this reads one moment and blocks nobody."""
    compressor, count = zstandard.ZstdCompressor(write_checksum=True), 0
    encode = json.JSONEncoder(default=_as_text, separators=(",", ":")).encode
    with _one_moment(), io.TextIOWrapper(compressor.stream_writer(file, closefd=False), "ascii") as lines:
        migrations = sorted(map(list, MigrationLoader(connection).applied_migrations))
        header = {"keywatch_backup": FORMAT, "version": version("keywatch"), "made_at": timezone.now()}
        print(encode({**header, "migrations": migrations}), file=lines)
        for name, model in tables(migrations).items():
            columns = [field.attname for field in model._meta.concrete_fields]
            last_id = sequences.last(name) if isinstance(model._meta.pk, AutoField) else 0
            print(encode({"table": name, "columns": columns, "last_id": last_id}), file=lines)
            for row in model._base_manager.order_by("pk").values_list(*columns).iterator(ROWS_AT_ONCE):
                lines.write(encode(row) + "\n")
                count += 1
        print(encode({"rows": count}), file=lines)
    return count


def read(file: IO[bytes]) -> Iterator[Any]:
    """The header, then each table's heading and rows. It raises at the end if anything is missing."""
    count, ending = 0, None
    try:
        lines = io.TextIOWrapper(zstandard.ZstdDecompressor().stream_reader(file, closefd=False), "ascii")
        header = json.loads(lines.readline(1024**2))
        formats.require(header["keywatch_backup"], FORMAT, "This backup")
        yield header
        for entry in map(json.loads, lines):
            if isinstance(entry, dict) and "rows" in entry:
                ending = entry["rows"]
            else:
                count += isinstance(entry, list)
                yield entry
    except formats.NewerFormat as error:
        raise Unreadable(str(error)) from None
    except (zstandard.ZstdError, ValueError, KeyError, TypeError):
        raise Unreadable(DAMAGED) from None
    if ending != count:
        raise Unreadable(DAMAGED)


def take_its_time() -> None:
    """The other end of a pipe may be slow, and the transaction must not be ended for that."""
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET LOCAL idle_in_transaction_session_timeout = 0")


@contextmanager
def _one_moment() -> Iterator[None]:
    """Django's own transactions would take SQLite's write lock."""
    is_sqlite = connection.vendor == "sqlite"
    connection.cursor().execute("BEGIN DEFERRED" if is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
    try:
        take_its_time()
        yield
    finally:
        connection.cursor().execute("ROLLBACK")


def _as_text(value: object) -> str:
    """As each kind of field's `to_python` reads it."""
    if isinstance(value, bytes | memoryview):
        return b64encode(value).decode()
    if isinstance(value, timedelta):
        return duration_string(value)
    return value.isoformat() if isinstance(value, date | time) else str(value)
