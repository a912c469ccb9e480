"""Collects new and changed rows, and writes them with one statement for each shape of change."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models

from scheduling.db import sql

M = TypeVar("M", bound=models.Model)


class Batch:
    """Writes that wait for a `flush`. The caller holds the rows' locks, so no update needs a condition."""

    def __init__(self) -> None:
        self._changed: dict[int, tuple[models.Model, set[str]]] = {}
        self._new: dict[type[models.Model], list[models.Model]] = defaultdict(list)

    def add(self, row: M) -> M:
        self._new[type(row)].append(row)
        return row

    def set(self, row: models.Model, **values: Any) -> None:
        columns = vars(row)
        if columns["id"] and (changed := [name for name, value in values.items() if columns[name] != value]):
            self._changed.setdefault(id(row), (row, set()))[1].update(changed)
        columns.update(values)

    def flush(self) -> None:
        """Write all. Updates go first: they may give up a unique value that a new row takes."""
        shapes = defaultdict(list)
        for row, columns in self._changed.values():
            shapes[type(row), tuple(sorted(columns))].append(row)
        for (model, names), changed in shapes.items():
            _update(model, names, changed)
        for model, new in self._new.items():
            _insert(model, new)
        self._changed.clear()
        self._new.clear()


def _update(model: type[models.Model], columns: Sequence[str], changed: list[models.Model]) -> None:
    table, connection = model._meta.db_table, connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql" and len(changed) > 1:
        assignments = ", ".join(f'"{column}" = new."{column}"' for column in columns)
        with connection.cursor() as cursor:
            cursor.execute(
                f"UPDATE {table} SET {assignments} FROM json_populate_recordset(NULL::{table}, %s) new "
                f"WHERE {table}.id = new.id AND {table}.id = ANY(%s)",
                [_as_json(changed, ["id", *columns]), [row.pk for row in changed]],
            )
        return
    fields: list[Any] = [model._meta.get_field(column) for column in columns]
    assignments = ", ".join(f'"{column}" = %s' for column in columns)
    for row in changed:
        values = [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields]
        sql.execute(f"UPDATE {table} SET {assignments} WHERE id = %s", *values, row.pk)


def _insert(model: type[models.Model], new: list[models.Model]) -> None:
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor != "postgresql":
        model._default_manager.bulk_create(new)
        return
    table = model._meta.db_table
    columns = [field.attname for field in model._meta.concrete_fields if not field.primary_key]
    listed = ", ".join(f'"{column}"' for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({listed}) SELECT {listed} FROM json_populate_recordset(NULL::{table}, %s) "
            "RETURNING id",
            [_as_json(new, columns)],
        )
        for row, (key,) in zip(new, cursor.fetchall(), strict=True):
            row.pk, row._state.adding, row._state.db = key, False, connection.alias


def _as_json(written: list[models.Model], columns: Sequence[str]) -> str:
    records = [
        {column: value for column in columns if (value := values[column]) is not None}
        for values in map(vars, written)
    ]
    return json.dumps(records, default=str)
