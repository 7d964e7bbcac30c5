"""Replace the database with a backup, in one transaction: a restore that fails changes nothing."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import IO, Any

from django.apps import apps
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import Error, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.models import Field, JSONField, Model
from django.utils.module_loading import module_has_submodule

from keywatch import clock
from keywatch.audit.models import AuditEvent
from keywatch.deployment import archive, loading, sequences
from keywatch.jobs import presence
from keywatch.jobs.models import Job, Presence
from keywatch.refusals import Refusal

_AS_THEY_ARE = ("AutoField", "IntegerField", "CharField", "SlugField", "TextField", "BooleanField", "FloatField")


def restore(file: IO[bytes], *, replace: bool) -> None:
    entries = archive.read(file)
    header: dict[str, Any] = next(entries)
    known = MigrationLoader(None).graph.nodes
    if unknown := [".".join(each) for each in header["migrations"] if tuple(each) not in known]:
        raise Refusal(f"This backup was made by a newer Keywatch ({header['version']}, with {unknown[0]}). Upgrade.")
    _refuse_if_in_use(replace)
    # SQLite can change tables in a transaction only if its checks were turned off before.
    with connection.constraint_checks_disabled(), transaction.atomic():
        archive.take_its_time()
        _drop_tables()
        _migrate_to([(app, name) for app, name in header["migrations"]])
        _load(entries, archive.tables(header["migrations"]))
        connection.check_constraints()
        call_command("migrate", verbosity=0, skip_checks=True)
        Job.objects.exclude(lease_token="").update(lease_token="", seat=None, due_at=clock.now())
        _tell_the_apps(header)


def _refuse_if_in_use(replace: bool) -> None:
    present = connection.introspection.table_names()
    if Presence._meta.db_table in present:
        recent = Presence.objects.filter(seen_at__gte=clock.now() - presence.longest_silence())
        if worker := next((row for row in recent if row.setup), None):
            raise Refusal(f"The worker {worker} is using this database. Stop Keywatch first.")
    if User._meta.db_table in present and User.objects.exists() and not replace:
        raise Refusal("This database is not empty. Add --replace to lose what it holds.")


def _drop_tables() -> None:
    own = {*connection.introspection.django_table_names(), "django_migrations"}
    with connection.cursor() as cursor:
        for table in own.intersection(connection.introspection.table_names()):
            cascade = " CASCADE" * (connection.vendor == "postgresql")
            cursor.execute(f"DROP TABLE {connection.ops.quote_name(table)}{cascade}")


def _migrate_to(wanted: list[tuple[str, str]]) -> None:
    executor = MigrationExecutor(connection)
    everything = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate(wanted, [step for step in everything if (step[0].app_label, step[0].name) in wanted])


def _load(entries: Iterator[Any], models: dict[str, type[Model]]) -> None:
    if connection.vendor == "postgresql":
        # Tables come in any order, and a migration that adds a foreign key leaves it checked at once.
        connection.cursor().execute("SET CONSTRAINTS ALL DEFERRED")
    table = None
    for entry in entries:
        if isinstance(entry, dict):
            if table:
                table.flush()
            table = _Table(models[entry["table"]], entry["columns"])
            if entry["last_id"]:
                sequences.advance(entry["table"], entry["last_id"])
        elif table:
            table.add(entry)
    if table:
        table.flush()


class _Table:
    def __init__(self, model: type[Model], columns: list[str]) -> None:
        by_name = {field.attname: field for field in model._meta.concrete_fields}
        self._model, self._fields, self._rows = model, [by_name[name] for name in columns], list[list[Any]]()
        self._converters = [(place, each) for place, field in enumerate(self._fields) if (each := _converter(field))]

    def add(self, row: list[Any]) -> None:
        for place, convert in self._converters:
            row[place] = convert(row[place])
        self._rows.append(row)
        if len(self._rows) >= archive.ROWS_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        try:
            loading.insert(self._model, self._fields, self._rows)
        except Error as error:
            raise Refusal(f"The database refused a row of {self._model._meta.db_table}: {error}") from None
        self._rows = []


def _converter(field: Field) -> Callable[[Any], Any] | None:
    database = transaction.get_connection()
    if isinstance(field, JSONField) and not field.null:
        return lambda value: field.get_db_prep_value(value, database)
    if getattr(field, "target_field", field).get_internal_type().endswith(_AS_THEY_ARE):
        return None
    return lambda value: field.get_db_prep_save(field.to_python(value), database)


def _tell_the_apps(header: dict[str, Any]) -> None:
    summary = f"Restored Keywatch from its backup of {header['made_at'][:19].replace('T', ' ')} UTC."
    AuditEvent.objects.create(
        actor_name="Keywatch", action="keywatch.restored", subject_type="keywatch", subject_id=0, summary=summary
    )
    for app in reversed(list(apps.get_app_configs())):
        if module_has_submodule(app.module, "restored"):
            import_module(f"{app.name}.restored").after_restore()
