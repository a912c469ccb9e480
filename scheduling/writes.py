"""Collects changes to rows and writes them with one statement for each shape of change."""

import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models

from scheduling import rows

M = TypeVar("M", bound=models.Model)


class _Update(NamedTuple):
    table: str
    assignments: str
    values: list[Any]

    @property
    def sql(self) -> str:
        return f"UPDATE {self.table} SET {self.assignments} WHERE id = %s"


class Writes:
    """The caller holds the rows' locks, so no update needs a condition."""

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
        """Updates go first: they may give up a unique value that a new row takes."""
        shapes = defaultdict(list)
        for row, columns in self._changed.values():
            shapes[type(row), tuple(sorted(columns))].append(row)
        singles = []
        for (model, names), changed in shapes.items():
            if _is_postgresql() and len(changed) > 1:
                _update_many(model, names, changed)
            else:
                singles += [_update_one(row, names) for row in changed]
        _execute_together(singles)
        for model, new in self._new.items():
            _insert(model, new)
        self._changed.clear()
        self._new.clear()


def _is_postgresql() -> bool:
    return connections[DEFAULT_DB_ALIAS].vendor == "postgresql"


def _update_many(model: type[models.Model], columns: Sequence[str], changed: list[models.Model]) -> None:
    table = model._meta.db_table
    assignments = ", ".join(f'"{column}" = new."{column}"' for column in columns)
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(
            f"UPDATE {table} SET {assignments} FROM json_populate_recordset(NULL::{table}, %s) new "
            f"WHERE {table}.id = new.id AND {table}.id = ANY(%s)",
            [_as_json(changed, ["id", *columns]), [row.pk for row in changed]],
        )


def _update_one(row: models.Model, columns: Sequence[str]) -> _Update:
    connection = connections[DEFAULT_DB_ALIAS]
    fields: list[Any] = [row._meta.get_field(column) for column in columns]
    assignments = ", ".join(f'"{column}" = %s' for column in columns)
    values = [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields]
    return _Update(row._meta.db_table, assignments, [*values, row.pk])


def _execute_together(updates: list[_Update]) -> None:
    """A run's end changes the run and its job: on PostgreSQL that is one round trip."""
    if _is_postgresql() and len({update.table for update in updates}) == len(updates) == 2:
        first, second = updates
        rows.execute(f"WITH first AS ({first.sql}) {second.sql}", *first.values, *second.values)
    else:
        for update in updates:
            rows.execute(update.sql, *update.values)


def _insert(model: type[models.Model], new: list[models.Model]) -> None:
    connection = connections[DEFAULT_DB_ALIAS]
    if not _is_postgresql():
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
    return json.dumps(records, default=datetime.isoformat)
