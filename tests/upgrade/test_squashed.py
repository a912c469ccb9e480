"""An empty database takes the squashed migration, and gets what the released ones would have given it."""

import io

import pytest
import sqlparse
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from tests.rig.cluster import DATABASES
from tests.rig.orm import using_database

POSTGRESQL_SCHEMA = (
    """SELECT table_name, column_name, data_type, character_maximum_length, is_nullable, column_default,
        collation_name, is_identity FROM information_schema.columns WHERE table_schema = 'public'""",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
    """SELECT conrelid::regclass::text, conname, pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = 'public'::regnamespace AND contype <> 'n'""",
    "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
    "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace",
    """SELECT relname, relkind, relacl::text, reloptions::text FROM pg_class
        WHERE relnamespace = 'public'::regnamespace""",
)
#: These rows get their ids in the order in which the models were made.
BY_NAME = {
    "django_migrations": "SELECT app, name FROM django_migrations",
    "django_content_type": "SELECT app_label, model FROM django_content_type",
    "auth_permission": """SELECT app_label, model, codename, name FROM auth_permission
        JOIN django_content_type ON django_content_type.id = content_type_id""",
}


def select(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()


def clauses_of(create_table):
    """Its columns and constraints."""
    [body] = [part for part in sqlparse.parse(create_table)[0] if isinstance(part, sqlparse.sql.Parenthesis)]
    clauses, depth = [""], 0
    for token in list(body.flatten())[1:-1]:
        depth += {"(": 1, ")": -1}.get(token.value, 0)
        if token.value == "," and not depth:
            clauses.append("")
        else:
            clauses[-1] += token.value
    return map(str.strip, clauses)


def schema():
    """All but the order of the columns."""
    if connection.vendor == "postgresql":
        return {row for sql in POSTGRESQL_SCHEMA for row in select(sql)}
    return {
        (name, part)
        for kind, name, sql in select("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        for part in (clauses_of(sql) if kind == "table" and name.startswith("scheduling_") else [sql])
    }


def begin_the_long_way():
    """Django passes a squashed migration over once the database has one of those that it replaces."""
    executor = MigrationExecutor(connection)
    executor.loader = MigrationLoader(connection, replace_migrations=False)
    executor.migrate([("scheduling", "0001_initial")])


def rows():
    tables = connection.introspection.table_names()
    return {table: sorted(select(BY_NAME.get(table, f"SELECT * FROM {table}"))) for table in tables}


@pytest.mark.parametrize("database", DATABASES)
def test_the_short_way_and_the_long_way_give_the_same_schema_and_rows(database, request, tmp_path, unblocked):
    found = {}
    for way in ("short", "long"):
        url = f"sqlite:///{tmp_path}/{way}.sqlite3"
        if database == "postgresql":
            url = request.getfixturevalue("postgres_server").create_database()
        with using_database(url):
            if way == "long":
                begin_the_long_way()
            call_command("migrate", stdout=(printed := io.StringIO()))
            assert ("scheduling.0001_squashed" in printed.getvalue()) == (way == "short")
            found[way] = schema(), rows()
    assert "run_once_per_due_time" in str(found["short"][0])
    assert found["short"][0] == found["long"][0]
    assert found["short"][1] == found["long"][1]
