import pytest
from django.contrib.auth.models import Permission
from django.db import connection

from keywatch import schema
from keywatch.deployment import restoring


def described():
    """Columns, constraints and indexes by table, and any triggers. Their order and made-up names do not matter."""
    inspect = connection.introspection
    with connection.cursor() as cursor:
        triggers = cursor.execute("SELECT sql FROM sqlite_master WHERE type IN ('trigger', 'view')").fetchall()
        return triggers, {
            table: (
                sorted(
                    (each.name, each.type_code, each.null_ok) for each in inspect.get_table_description(cursor, table)
                ),
                sorted(map(repr, inspect.get_constraints(cursor, table).values())),
            )
            for table in inspect.table_names()
        }


@pytest.mark.django_db(transaction=True)
def test_a_new_database_is_what_the_migrations_would_have_made():
    migrated, permissions = described(), Permission.objects.count()
    with connection.constraint_checks_disabled():
        restoring._drop_tables()
    schema.migrate()
    assert (described(), Permission.objects.count()) == (migrated, permissions)
    assert schema.differences() == ([], [])
