"""MariaDB and MySQL. The server splits a script itself, so it alone decides where a routine's body ends."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import pymysql
from pymysql.constants import CLIENT, SERVER_STATUS
from pymysql.cursors import SSCursor

from scheduling.errors import HorologError
from workers.kinds.databases.session import Parameter, Routine, Session
from workers.kinds.results import Results

ROUTINES = """
    SELECT routine_schema, routine_name, routine_type FROM information_schema.routines
    WHERE routine_schema = coalesce(nullif(%s, ''), database()) AND routine_name = %s
"""
PARAMETERS = """
    SELECT parameter_name, coalesce(parameter_mode, 'IN') FROM information_schema.parameters
    WHERE specific_schema = %s AND specific_name = %s AND routine_type = %s AND ordinal_position > 0
    ORDER BY ordinal_position
"""
_DELIMITER = re.compile(r"DELIMITER[ \t]+(\S+).*", re.I)
_TOKEN = r"""
      (?P<end> %s )
    | (?P<blank> \s | (?:--(?!\S)|\#)[^\n]*+ | /\*(?!M?!).*?\*/ )
    | '(?:[^'\\]++|\\.)*+' | "(?:[^"\\]++|\\.)*+" | `[^`]*+` | /\*(?!M?!).* | \w++ | .
"""


class MySQL(Session):
    _killed = 0

    error = pymysql.Error

    @staticmethod
    def options(tag: str) -> dict[str, Any]:
        # With local_infile, LOAD DATA LOCAL would read any file of the worker's.
        return {"client_flag": CLIENT.MULTI_STATEMENTS, "local_infile": False}

    @staticmethod
    def explain(error: Exception) -> HorologError:
        return HorologError(f"{error.args[1]} (error {error.args[0]})" if len(error.args) > 1 else str(error))

    def prepare(self, tag: str, variables: Mapping[str, str | None]) -> None:
        self.connection.decoders = {}  # values stay text: Django's converters fail on a TIME above a day
        self._query("SELECT GET_LOCK(%s, 0)", tag)
        self._query("SET " + ", ".join(f"@horolog_{name} = %s" for name in variables), *variables.values())

    @property
    def in_transaction(self) -> bool:
        return bool(self.connection.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def execute(self, script: str, results: Results) -> Iterator[str]:
        cursor = self.connection.cursor(SSCursor)
        cursor.execute(for_server(script))
        while True:
            if cursor.description:
                results.begin([column[0] for column in cursor.description])
                for row in cursor:
                    results.add(row)
            count, warnings = (
                cursor.rownumber if cursor.description else cursor.rowcount,
                cursor.warning_count,
            )
            yield f"{count} row(s)" + (f", {warnings} warning(s)" if warnings else "")
            if not cursor.nextset():
                break
        # The server keeps only the last statement's.
        for level, code, message in self._query("SHOW WARNINGS") if warnings else ():
            results.note(f"{level} {code}: {message}")

    def describe(self, schema: str, name: str) -> list[Routine]:
        return [
            Routine(
                ".".join(f"`{part.replace('`', '``')}`" for part in found[:2]),
                [
                    Parameter(parameter, "IN" in mode, "OUT" in mode)
                    for parameter, mode in self._query(PARAMETERS, *found)
                ],
                is_function=found[2] == "FUNCTION",
            )
            for found in self._query(ROUTINES, schema, name)
        ]

    def call(
        self, routine: Routine, inputs: Mapping[int, str | None], roles: Mapping[int, str], results: Results
    ) -> None:
        variables = [f"@horolog_{index}" for index in range(len(routine.parameters))]
        for index, value in inputs.items():
            self._query(f"SET {variables[index]} = %s", value)
        call = f"{routine.name}({', '.join(variables)})"
        script = f"SELECT {call} AS result" if routine.is_function else f"CALL {call}"
        for summary in self.execute(script, results):
            results.note(summary)
        if outputs := [index for index, parameter in enumerate(routine.parameters) if parameter.is_output]:
            results.begin([roles.get(index, routine.parameters[index].name) for index in outputs])
            results.add(self._query(f"SELECT {', '.join(variables[index] for index in outputs)}")[0])

    def end_other(self, tag: str) -> bool:
        [(holder,)] = self._query("SELECT IS_USED_LOCK(%s)", tag)
        if holder:
            with suppress(pymysql.OperationalError):  # it may have ended just now; the next look tells
                self._query("KILL CONNECTION %s", holder)
            self._killed = holder
        # A killed session gives up its lock a moment before it is gone.
        listed = self._query("SELECT id FROM information_schema.processlist WHERE id = %s", self._killed)
        return bool(holder or listed)

    def _query(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            cursor.execute(query, values or None)
            return list(cursor)


def for_server(script: str) -> str:
    """Drop what only the mysql client accepts: DELIMITER lines and empty statements. Comments at the end
    go too, as they would count as a statement."""
    kept: list[str] = []
    position, length, delimiter, is_between = 0, 0, ";", True
    while found := _tokens(delimiter).match(script, position):
        token, position = ";" if found["end"] else found[0], found.end()
        if is_between and (command := _DELIMITER.match(script, found.start())):
            delimiter, position = command[1], command.end()
        elif found["blank"]:
            kept.append(token)
        elif not (is_between and token == ";"):
            kept.append(token)
            length, is_between = len(kept), token == ";"
    return "".join(kept[:length])


@cache
def _tokens(delimiter: str) -> re.Pattern[str]:
    return re.compile(_TOKEN % re.escape(delimiter), re.S | re.X)
