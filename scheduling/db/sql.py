"""SQL for the few statements that every run and every tick needs.

Building a queryset and planning its statement cost five times as much as running it. These are written once
and, on the connections of Beats and workers, prepared once. Write constants into the SQL itself: a prepared
plan can use a partial index only if it sees them.
"""

import json
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.expressions import RawSQL

M = TypeVar("M", bound=models.Model)

FOR_UPDATE = " FOR NO KEY UPDATE"
FEW_KEYS = 500


def execute(sql: str, *values: Any) -> list[tuple[Any, ...]]:
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql":
        cursor = _cursor_for(sql, connection)
        cursor.execute(sql, values)
        return cursor.fetchall() if sql.startswith("SELECT") else []
    with connection.cursor() as cursor:  # a transaction on SQLite has the only write lock already
        cursor.execute(sql.removesuffix(FOR_UPDATE), values)
        return list(cursor.fetchall())


def select(model: type[M], clauses: str, *values: Any) -> list[M]:
    connection = connections[DEFAULT_DB_ALIAS]
    columns, listed, converters = _shape(model, connection.vendor)
    found = []
    for row in map(list, execute(f"SELECT {listed} FROM {model._meta.db_table} {clauses}", *values)):
        for index, convert, column in converters:
            row[index] = convert(row[index], column, connection)
        found.append(model.from_db(DEFAULT_DB_ALIAS, columns, row))
    return found


def among(keys: Collection[int] | Collection[str]) -> Any:
    """For an `__in` lookup of any length. SQLite limits parameters, and Django is slow to bind many."""
    if len(keys) <= FEW_KEYS:
        return keys
    if connections[DEFAULT_DB_ALIAS].vendor == "sqlite":
        return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(list(keys))])
    kind = "text" if isinstance(next(iter(keys)), str) else "bigint"
    return RawSQL(f"SELECT unnest(%s::{kind}[])", [list(keys)])


def distinct(model: type[models.Model], column: str, condition: str) -> list[Any]:
    """A column's values, by one step through its index for each. DISTINCT would read every row."""
    least = f"SELECT min({column}) FROM {model._meta.db_table} WHERE {condition}"
    following = f"SELECT ({least} AND {column} > found.value) FROM found WHERE value IS NOT NULL"
    steps = f"WITH RECURSIVE found(value) AS ({least} UNION ALL {following}) SELECT value FROM found"
    return [value for (value,) in execute(f"SELECT value FROM ({steps}) every WHERE value IS NOT NULL")]


@cache
def _shape(
    model: type[models.Model], vendor: str
) -> tuple[Sequence[str], str, list[tuple[int, Callable[..., Any], Any]]]:
    connection, fields = connections[DEFAULT_DB_ALIAS], model._meta.concrete_fields
    converters = [
        (index, convert, column)
        for index, column in enumerate(field.get_col(model._meta.db_table) for field in fields)
        for convert in (*connection.ops.get_db_converters(column), *column.get_db_converters(connection))
    ]
    return [field.attname for field in fields], ", ".join(f'"{field.column}"' for field in fields), converters


def _cursor_for(sql: str, connection: Any) -> Any:
    """Django's own cursors merge the values into the text, which rules out preparing."""
    import psycopg

    connection.ensure_connection()
    with connection.wrap_database_errors:
        cursors = vars(connection.connection).setdefault("horolog_cursors", {})
        cursor = cursors.get(sql) or cursors.setdefault(sql, psycopg.Cursor(connection.connection))
    return connection.make_cursor(cursor)
