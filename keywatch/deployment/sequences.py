"""The last ID that each table gave out. The audit trail outlives rows, so an ID must never be given twice."""

from django.db import connection

_OF_TABLE = "pg_get_serial_sequence(%s, 'id')::regclass"


def last(table: str) -> int:
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT seq FROM sqlite_sequence WHERE name = %s", [table])
        else:
            cursor.execute(f"SELECT pg_sequence_last_value({_OF_TABLE})", [table])
        return int((cursor.fetchone() or [0])[0] or 0)


def advance(table: str, to: int) -> None:
    if to > last(table):
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, to])
            else:
                cursor.execute(f"SELECT setval({_OF_TABLE}, %s)", [table, to])
