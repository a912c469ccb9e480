"""A row of `cron.job`, and the job that behaves like it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from scheduling import conf
from scheduling.db.lexer import statements
from scheduling.errors import HorologError
from scheduling.importers.translation import CARRY_ON_AFTER_ERRORS, Draft, Translation, slug

MODES = {"next": "next", "timing": "next", "asap": "asap", "fixed": "fixed", "single": "single"}


@dataclass(frozen=True)
class Row:
    """`database`, `username` and `nodename` are empty where they are those of the connection."""

    place: str
    schedule: str
    command: str
    jobname: str = ""
    database: str = ""
    username: str = ""
    nodename: str = ""
    active: bool = True
    mode: str = ""
    timezone: str = ""
    command_type: str = "sql"
    doubts: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Server:
    """The server's settings, with each system's own defaults."""

    lightdb: bool
    connection: str
    timezone: str
    timeout: int
    parallel: int = 4

    @classmethod
    def default(cls, connection: str, *, lightdb: bool) -> "Server":
        return cls(lightdb, connection, "8", 180) if lightdb else cls(lightdb, connection, "UTC", 0)


def add_jobs(translation: Translation, rows: Iterable[Row], server: Server) -> None:
    for row in rows:
        draft = translation.draft(("jobs", row.jobname or slug(row.command, 4)), row.place)
        draft.keys = {
            "schedule": _schedule(draft, row, server),
            "dialect": "cron",
            "timezone": row.timezone or server.timezone,
        }
        _command(draft, row, server)
        _overlap(draft, row, server)
        draft.keys |= {"catch_up": "none", "timeout": server.timeout, **CARRY_ON_AFTER_ERRORS}
        if not row.active:
            draft.keys["paused"] = "It was not active in cron.job."
        for place, doubt in row.doubts:
            draft.differs(doubt, place)


def _schedule(draft: Draft, row: Row, server: Server) -> str:
    fields = row.schedule.split()
    if len(fields) > 5 and not server.lightdb:
        del fields[5:]
        draft.note(
            f"pg_cron has no seconds field and reads {row.schedule!r} as {' '.join(fields)!r}, as this job "
            "does. If it was written for LightDB, import it as lightdb."
        )
    if fields in (["@yearly"], ["@annually"]) and not server.lightdb:
        draft.note(f"Some releases of pg_cron never fire {fields[0]}. This job fires on 1 January.")
    return " ".join(fields)


def _command(draft: Draft, row: Row, server: Server) -> None:
    if row.command_type == "linux":
        draft.keys["shell"] = row.command.strip()
        draft.differs("This shell command ran on the database's host; here it would run on a worker.")
        return
    connection = re.sub(r"[^a-z0-9]", "_", row.database.lower()) or server.connection
    draft.keys |= {"sql": _in_one_transaction(row.command.strip()), "connection": connection}
    if row.database or connection not in conf.resources("connection"):
        database = f"the database {row.database}" if row.database else "the job's database"
        draft.note(f"HOROLOG_CONNECTION_{connection.upper()} must lead to {database}.")
    if row.username:
        draft.differs(f"It ran with the rights of {row.username}. Give it a connection as that user.")
    if row.nodename:
        draft.differs(f"It ran on the server {row.nodename}. Give it a connection to that server.")


def _in_one_transaction(command: str) -> str:
    """pg_cron sends a command whole, which makes it one transaction. A job commits each statement."""
    try:
        verbs = [statement[0].word for statement in statements(command, "")]
    except HorologError:  # it fails on the server, here as there
        return command
    if len(verbs) < 2 or not {"begin", "start", "commit", "end", "rollback"}.isdisjoint(verbs):
        return command
    return f"BEGIN;\n{command}\n;COMMIT;"


def _overlap(draft: Draft, row: Row, server: Server) -> None:
    mode = MODES.get(row.mode.lower() or "next", row.mode) if server.lightdb else "asap"
    draft.keys |= {"mode": mode, "max_instances": server.parallel if mode == "fixed" else 1}
    if re.search(r"seconds?\s*$", row.schedule, re.IGNORECASE):
        draft.keys["max_backlog"] = 1
