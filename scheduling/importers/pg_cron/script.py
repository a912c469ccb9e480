"""SQL scripts, replayed in order against an empty `cron.job`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from scheduling.files.disk import files_beneath, read_text
from scheduling.importers.pg_cron.expressions import Computed, Tokens, arguments, split, value, words
from scheduling.importers.pg_cron.rows import Row, Server, add_jobs
from scheduling.importers.pg_cron.tokens import statements
from scheduling.importers.translation import Translation

SIGNATURES = {
    "schedule": ("job_name", "schedule", "command"),
    "schedule_in_database": ("job_name", "schedule", "command", "database", "username", "active"),
    "alter_job": ("job_id", "schedule", "command", "database", "username", "active"),
    "unschedule": ("job_id",),
}
LIGHTDB_SCHEDULE = (*SIGNATURES["schedule"], "mode", "timezone", "command_type")
COLUMNS = {"jobname", "schedule", "command", "database", "username", "nodename", "active"}
DEEPEST_BLOCK = 10
_MENTION = re.compile(r"""\bcron"?\s*\.\s*"?(schedule|unschedule|alter_job)""", re.IGNORECASE)


def translate(path: Path, server: Server) -> Translation:
    replay = _Replay(server.lightdb)
    files = (
        [file for file in files_beneath(path) if file.suffix.lower() == ".sql"] if path.is_dir() else [path]
    )
    for file in sorted(files, key=_by_number):
        replay.run(str(file), read_text(file))
    add_jobs(replay.translation, replay.rows.values(), server)
    return replay.translation


def _by_number(file: Path) -> str:
    """Migration V2 comes before V10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(file))


class _Replay:
    def __init__(self, lightdb: bool) -> None:
        self.translation = Translation()
        self.rows: dict[int, Row] = {}
        self._signatures = SIGNATURES | ({"schedule": LIGHTDB_SCHEDULE} if lightdb else {})
        self._named: dict[tuple[str, str], int] = {}
        self._before_transaction: dict[int, Row] | None = None
        self._last_id = 0
        self._file = self._place = ""

    def run(self, file: str, text: str) -> None:
        self._file = file
        for statement in statements(text, file):
            match words(statement):
                case ["begin" | "start", *_]:
                    self._before_transaction = dict(self.rows)
                case ["commit" | "end", *_]:
                    self._before_transaction = None
                case ["rollback" | "abort", *rest] if self._before_transaction is not None:
                    self._place = f"{file}:{statement[0].line}"
                    if "to" in rest:
                        self._doubt(self.rows, "A ROLLBACK TO a savepoint is not replayed.")
                    else:
                        self.rows, self._before_transaction = self._before_transaction, None
                case _:
                    self._statement(statement, certain=True, depth=0)

    def _statement(self, tokens: Tokens, *, certain: bool, depth: int) -> None:
        said = words(tokens)
        self._place = f"{self._file}:{tokens[0].line}"
        bodies = [token for token in tokens if token.kind == "string"]
        table = next((at for at in range(len(said)) if said[at : at + 3] == ["cron", ".", "job"]), 0)
        if said[0] == "do" and bodies and depth < DEEPEST_BLOCK:
            body = max(bodies, key=lambda token: len(token.value))
            if "cron" in body.value.lower():
                self._block(statements(body.value, self._file, body.line), certain, depth + 1)
        elif said[0] in ("grant", "revoke", "comment"):
            return
        elif table and (said[table - 1] == "update" or said[table - 2 : table] == ["delete", "from"]):
            self._change(tokens[table + 3 :], certain and said[0] in ("update", "delete"), said[table - 1])
        elif table and said[table - 1] in ("into", "copy"):
            self._leave_out("Rows written straight into cron.job are not replayed; import the live table.")
        elif not self._calls(tokens, certain) and any(_MENTION.search(body.value) for body in bodies):
            self._leave_out("pg_cron is called from a function or from built text, which is not replayed.")
        elif tokens[0].kind == "psql" and re.match(r"\\(ir?|include\w*|if|c|connect|gexec)\b", said[0]):
            self._leave_out(f"The psql command {said[0]} is not followed.")

    def _block(self, block: Iterable[Tokens], certain: bool, depth: int) -> None:
        """PL/pgSQL: what stands in a branch, in a loop or after a way out may not have run."""
        branches = 0
        for statement in block:
            said = words(statement)
            if said[0] == "end":
                branches -= said[1:2] in (["if"], ["loop"], ["case"])
                continue
            for before, word in zip(["begin", *said], said, strict=False):
                opens_statement = before in ("begin", "then", "else", "loop")
                branches += word == "loop" or (word in ("if", "case") and opens_statement)
                certain &= not (word in ("exception", "return") and opens_statement)
            start = next((at for at, word in enumerate(said) if word != "begin"), 0)
            self._statement(statement[start:], certain=certain and not branches, depth=depth)

    def _calls(self, tokens: Tokens, certain: bool) -> bool:
        said = words(tokens)
        starts = [
            at
            for at, word in enumerate(said[:-3])
            if word == "cron" and said[at + 1] == "." and said[at + 2] in SIGNATURES and said[at + 3] == "("
        ]
        selected, *tables = split(tokens, "from")
        looked_up = bool(tables) and words(tables[0][:3]) == ["cron", ".", "job"]
        plain = said[0] in ("select", "perform") or said[1:2] == [":="]
        plain &= looked_up or not tables or words(selected) == ["select", "*"]
        plain &= "case" not in words(selected) and len(split(selected if looked_up else tokens, "where")) == 1
        for at in starts:
            self._place = f"{self._file}:{tokens[at].line}"
            function = said[at + 2]
            if (given := self._bind(function, tokens[at + 4 :])) is None:
                self._leave_out(
                    f"cron.{function} takes other arguments. Is this script for the other format?"
                )
            elif function.startswith("schedule"):
                self._schedule(given, certain and plain and not looked_up)
            else:
                target = given.pop("job_id")
                by_column = looked_up and words(target) in (["jobid"], ["jobname"])
                ids = self._where(tables[0][3:]) if by_column else self._identified(target)
                sure = certain and plain and by_column == looked_up
                self._alter(ids, None if function == "unschedule" else given, sure)
        return bool(starts)

    def _bind(self, function: str, tokens: Tokens) -> dict[str, Tokens] | None:
        positional, named = arguments(tokens)
        names = self._signatures[function]
        if function == "schedule" and len(positional) + len(named) == 2:
            names = names[1:3]
        if function == "unschedule":
            positional, named = [*positional, *named.values()], {}
        given = dict(zip(names, positional, strict=False)) | named
        required = {"schedule", "command"} if function.startswith("schedule") else {"job_id"}
        return given if len(positional) <= len(names) and required <= given.keys() <= set(names) else None

    def _schedule(self, given: Mapping[str, Tokens], certain: bool) -> None:
        row = self._changed(Row(self._place, "", ""), given)
        self._last_id += 1  # the sequence moves on even when a name is used again
        identity = (row.jobname, row.username)
        known = self._named.get(identity, 0)
        if row.jobname and known in self.rows and self.rows[known].jobname == row.jobname:
            row = replace(row, active=self.rows[known].active) if self._keeps_active(given) else row
        else:
            known = self._named[identity] = self._last_id
        self.rows[known] = row
        if not certain:
            self._doubt([known], "It is scheduled only under a condition, which is not replayed.")

    def _keeps_active(self, given: Mapping[str, Tokens]) -> bool:
        """Scheduling a name again reactivates the job in LightDB alone."""
        return "active" not in given and self._signatures["schedule"] != LIGHTDB_SCHEDULE

    def _change(self, tokens: Tokens, certain: bool, verb: str) -> None:
        """UPDATE or DELETE, from just after the table's name."""
        head = split(tokens, "where")[0]
        given = None
        if verb == "update":
            given = {part[0].value: part[2:] for part in split(head[1:], ",") if words(part[1:2]) == ["="]}
        simple = words(head[:1]) == ["set"] and bool(given) if verb == "update" else not head
        self._alter(self._where(tokens[len(head) :]) if simple else None, given, certain)

    def _alter(self, ids: list[int] | None, given: Mapping[str, Tokens] | None, certain: bool) -> None:
        """Change the rows, or remove them if nothing is given. `ids` is None if they cannot be told."""
        if ids is None:
            self._leave_out("This changes jobs that only the server could pick out.")
        if ids is None or not certain:
            done = "removed" if given is None else "changed"
            self._doubt(
                self.rows if ids is None else ids, f"A statement that is not replayed may have {done} it."
            )
            return
        if not ids:
            self.translation.note("The script has not scheduled the job that this refers to.", self._place)
        for number in ids:
            if given is None:
                del self.rows[number]
            else:
                row = self.rows[number] = self._changed(self.rows[number], given)
                self._named[row.jobname, row.username] = number

    def _changed(self, row: Row, given: Mapping[str, Tokens]) -> Row:
        changes: dict[str, Any] = {}
        doubts = list(row.doubts)
        for parameter, tokens in given.items():
            column, content = parameter.replace("job_name", "jobname"), value(tokens)
            if column not in COLUMNS and column not in LIGHTDB_SCHEDULE:
                doubts.append((self._place, f"Its {column} is set, which has no equivalent."))
            elif isinstance(content, Computed):
                doubts.append((self._place, f"Its {column} is computed: {content.text:.200}"))
                changes |= {column: content.text} if column == "command" else {}
            elif content is not None:
                is_on = str(content).lower() in ("true", "t", "yes", "y", "on", "1")
                changes[column] = is_on if column == "active" else str(content)
        if changes.get("nodename") in ("localhost", "127.0.0.1"):
            changes["nodename"] = ""
        return replace(row, doubts=tuple(doubts), **changes)

    def _identified(self, tokens: Tokens) -> list[int] | None:
        match words(tokens):
            case ["(", "select", "jobid" | "jobname", "from", "cron", ".", "job", *_, ")"]:
                return self._where(tokens[7:-1])
        return self._matching("jobid" if isinstance(value(tokens), int) else "jobname", [tokens])

    def _where(self, tokens: Tokens) -> list[int] | None:
        match words(tokens):
            case []:
                return list(self.rows)
            case ["where", "jobid" | "jobname" as column, "=", *_]:
                return self._matching(column, [tokens[3:]])
            case ["where", "jobid" | "jobname" as column, "in", "(", *inner, ")"] if ")" not in inner:
                return self._matching(column, split(tokens[4:], ","))
        return None

    def _matching(self, column: str, candidates: Iterable[Tokens]) -> list[int] | None:
        wanted = [value(tokens) for tokens in candidates]
        if any(isinstance(one, Computed) for one in wanted):
            return None
        if column == "jobname":
            return [number for number, row in self.rows.items() if row.jobname in wanted]
        self.translation.note(
            "A job is picked by its id; ids are counted from 1, as in a new database.", self._place
        )
        return [number for number in self.rows if str(number) in map(str, wanted)]

    def _doubt(self, ids: Iterable[int], text: str) -> None:
        for number in list(ids):
            row = self.rows[number]
            if all(text != earlier for _, earlier in row.doubts):
                self.rows[number] = replace(row, doubts=(*row.doubts, (self._place, text)))

    def _leave_out(self, text: str) -> None:
        self.translation.leave_out(text, self._place)
