"""`cron.job` as a script leaves it, and the queries on it that can be answered without a server."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from scheduling.importers.pg_cron.expressions import Computed, Tokens, split, value, words
from scheduling.importers.pg_cron.rows import Row

COLUMNS = ("jobname", "schedule", "command", "database", "username", "nodename", "active")
LIGHTDB_COLUMNS = ("mode", "timezone", "command_type")
NAME = ["cron", ".", "job"]
# The rows that a query picks, or None if only a server could tell.
Ids = list[int] | None


class Table:
    def __init__(self) -> None:
        self.rows: dict[int, Row] = {}
        self.variables: dict[str, Ids] = {}
        self.used_ids = False
        self._once_named: defaultdict[str, set[int]] = defaultdict(set)
        self._last_id = 0

    def schedule(self, given: Mapping[str, Tokens], place: str, *, reactivate: bool) -> int:
        """Add a row, or replace the user's row of that name."""
        row = _changed(Row(place, "", ""), given, place)
        self._last_id += 1  # the sequence moves on even when a name is used again
        same = (number for number in self._named(row.jobname) if self.rows[number].username == row.username)
        number = next(same, self._last_id)
        if number in self.rows and not reactivate and "active" not in given:
            row = replace(row, active=self.rows[number].active)
        self._put(number, row)
        return number

    def alter(self, number: int, given: Mapping[str, Tokens], place: str) -> None:
        self._put(number, _changed(self.rows[number], given, place))

    def doubt(self, ids: Ids, text: str, place: str) -> None:
        for number in list(self.rows) if ids is None else ids:
            row = self.rows[number]
            if all(text != earlier for _, earlier in row.doubts):
                self.rows[number] = replace(row, doubts=(*row.doubts, (place, text)))

    def identified(self, argument: Tokens) -> Ids:
        """The rows that a function's argument names."""
        match words(argument):
            case ["(", "select", "jobid" | "jobname", *_, ")"]:
                return self.selected(argument[1:-1])
            case [variable] | [variable, ".", "jobid" | "jobname"] if variable in self.variables:
                ids = self.variables[variable]
                return ids and [number for number in ids if number in self.rows]
        return self._matching("jobid" if isinstance(value(argument), int) else "jobname", [argument])

    def selected(self, query: Tokens) -> Ids:
        _, *tables = split(query, "from")
        return self.where(tables[0][3:]) if len(tables) == 1 and words(tables[0][:3]) == NAME else None

    def where(self, tokens: Tokens) -> Ids:
        match words(tokens):
            case []:
                return list(self.rows)
            case [*_, "limit", "1"] if "limit" not in words(tokens[:-2]):
                return ids if (ids := self.where(tokens[:-2])) is None or len(ids) < 2 else None
            case ["where", "jobid" | "jobname" as column, "=", *_]:
                return self._matching(column, [tokens[3:]])
            case ["where", "jobid" | "jobname" as column, "in", "(", *inner, ")"] if ")" not in inner:
                return self._matching(column, split(tokens[4:], ","))
            case ["where", "jobname", "like", "'"] if set(tokens[3].value).isdisjoint("\\*?["):
                pattern = tokens[3].value.replace("%", "*").replace("_", "?")
                return [
                    key for key, row in self.rows.items() if row.jobname and fnmatchcase(row.jobname, pattern)
                ]
        return None

    def holds(self, condition: Tokens) -> bool | None:
        """The guards that migrations put around their calls; None for any other condition."""
        match words(condition):
            case ["not", "exists", *_]:
                found = self.holds(condition[1:])
                return found if found is None else not found
            case ["exists", "(", "select", _, "from", *_, "pg_extension", "where", "extname", "=", "'", ")"]:
                return condition[-2].value == "pg_cron" or None
            case ["exists", "(", "select", *_, ")"] if len(split(condition[2:], "")[0]) == len(condition) - 3:
                ids = self.selected(condition[2:-1])
            case [variable, "is", "not", "null"] if variable in self.variables:
                ids = self.variables[variable]
            case _:
                return None
        return None if ids is None else bool(ids)

    def _matching(self, column: str, candidates: Iterable[Tokens]) -> Ids:
        wanted = {value(tokens) for tokens in candidates}
        if any(isinstance(one, Computed) for one in wanted):
            return None
        if column == "jobname":
            return [number for name in wanted for number in self._named(str(name))]
        self.used_ids = True
        return [number for number in self.rows if number in wanted or str(number) in wanted]

    def _named(self, name: str) -> list[int]:
        ids = self._once_named[name] if name else ()
        return [number for number in ids if number in self.rows and self.rows[number].jobname == name]

    def _put(self, number: int, row: Row) -> None:
        self.rows[number] = row
        self._once_named[row.jobname].add(number)


def _changed(row: Row, given: Mapping[str, Tokens], place: str) -> Row:
    changes: dict[str, Any] = {}
    doubts = list(row.doubts)
    for parameter, tokens in given.items():
        column, content = parameter.replace("job_name", "jobname"), value(tokens)
        if column not in COLUMNS + LIGHTDB_COLUMNS:
            doubts.append((place, f"Its {column} is set, which has no equivalent."))
        elif isinstance(content, Computed):
            doubts.append((place, f"Its {column} is computed: {content.text:.200}"))
            changes |= {column: content.text} if column == "command" else {}
        elif content is not None:
            is_on = str(content).lower() in ("true", "t", "yes", "y", "on", "1")
            changes[column] = is_on if column == "active" else str(content)
    if changes.get("nodename") in ("localhost", "127.0.0.1"):
        changes["nodename"] = ""
    return replace(row, doubts=tuple(doubts), **changes)
