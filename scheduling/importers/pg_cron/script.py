"""SQL scripts, replayed in order against an empty `cron.job`."""

import re
from collections.abc import Mapping
from pathlib import Path

from scheduling.db.lexer import Token, statements
from scheduling.files.disk import files_beneath, read_text
from scheduling.importers.pg_cron.blocks import reached
from scheduling.importers.pg_cron.expressions import Tokens, arguments, split, words
from scheduling.importers.pg_cron.rows import Row, Server, add_jobs
from scheduling.importers.pg_cron.table import LIGHTDB_COLUMNS, NAME, Ids, Table
from scheduling.importers.translation import Translation

SIGNATURES = {
    "schedule": ("job_name", "schedule", "command"),
    "schedule_in_database": ("job_name", "schedule", "command", "database", "username", "active"),
    "alter_job": ("job_id", "schedule", "command", "database", "username", "active"),
    "unschedule": ("job_id",),
}
DEEPEST_BLOCK = 10
_MENTION = re.compile(r"""\bcron"?\s*\.\s*"?(schedule|unschedule|alter_job)""", re.IGNORECASE)


def translate(path: Path, server: Server) -> Translation:
    replay = _Replay(server.lightdb)
    files = (
        [file for file in files_beneath(path) if file.suffix.lower() == ".sql"] if path.is_dir() else [path]
    )
    for file in sorted(files, key=_by_number):
        replay.run(str(file), read_text(file))
    if replay.table.used_ids:
        replay.translation.note("The script picks jobs by id. Ids are counted from 1, as in a new database.")
    add_jobs(replay.translation, replay.table.rows.values(), server)
    return replay.translation


def _by_number(file: Path) -> str:
    """Migration V2 comes before V10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), str(file))


class _Replay:
    def __init__(self, lightdb: bool) -> None:
        self.translation = Translation()
        self.table = Table()
        self._lightdb = lightdb
        self._before_transaction: dict[int, Row] | None = None
        self._file = self._place = ""

    def run(self, file: str, text: str) -> None:
        self._file = file
        for statement in statements(text, file):
            match words(statement):
                case ["begin" | "start", *_]:
                    self._before_transaction = dict(self.table.rows)
                case ["commit" | "end", *_]:
                    self._before_transaction = None
                case ["rollback", *rest] if "to" in rest:
                    place = f"{file}:{statement[0].line}"
                    self.table.doubt(None, "A ROLLBACK TO a savepoint is not replayed.", place)
                case ["rollback" | "abort", *_] if self._before_transaction is not None:
                    self.table.rows, self._before_transaction = self._before_transaction, None
                case _:
                    self._statement(statement, certain=True, depth=0)

    def _statement(self, tokens: Tokens, *, certain: bool, depth: int) -> None:
        said = words(tokens)
        self._place = f"{self._file}:{tokens[0].line}"
        texts = [token for token in tokens if token.kind == "string"]
        table = next((at for at, word in enumerate(said) if word == "cron" and said[at : at + 3] == NAME), 0)
        if said[0] in ("grant", "revoke", "comment"):
            return
        if said[0] == "do" and texts and depth < DEEPEST_BLOCK:
            self._block(max(texts, key=lambda token: len(token.value)), certain, depth + 1)
        elif table and (said[table - 1] == "update" or said[table - 2 : table] == ["delete", "from"]):
            self._change(tokens[table + 3 :], certain and said[0] in ("update", "delete"), said[table - 1])
        elif table and said[table - 1] in ("into", "copy"):
            self._leave_out("Rows written straight into cron.job are not replayed; import the live table.")
        elif not self._calls(tokens, certain) and any(_MENTION.search(text.value) for text in texts):
            self._leave_out("pg_cron is called from a function or from built text, which is not replayed.")
        elif re.match(r"\\(ir?|include\w*|if|c|connect|gexec)\b", said[0]):
            self._leave_out(f"The psql command {said[0]} is not followed.")

    def _block(self, body: Token, certain: bool, depth: int) -> None:
        if re.search(r"\bcron\b", body.value, re.IGNORECASE):
            for statement, is_sure in reached(statements(body.value, self._file, body.line), self.table):
                self._statement(statement, certain=certain and is_sure, depth=depth)
            self.table.variables.clear()

    def _calls(self, tokens: Tokens, certain: bool) -> bool:
        said = words(tokens)
        starts = [
            at
            for at, word in enumerate(said[:-3])
            if word == "cron" and said[at + 1] == "." and said[at + 2] in SIGNATURES and said[at + 3] == "("
        ]
        runs = self._runs(tokens) if starts else False
        for at in starts if runs is not False else ():
            self._place = f"{self._file}:{tokens[at].line}"
            function = said[at + 2]
            if (given := self._bind(function, tokens[at + 4 :])) is None:
                self._leave_out(f"cron.{function} takes other arguments. Is the script for the other format?")
            elif function.startswith("schedule"):
                number = self.table.schedule(given, self._place, reactivate=self._lightdb)
                if not (certain and runs):
                    self.table.doubt([number], "Whether it is scheduled depends on the server.", self._place)
            else:
                target = given.pop("job_id")
                by_column = words(target) in (["jobid"], ["jobname"]) and "from" in said
                ids = self.table.selected(tokens) if by_column else self.table.identified(target)
                is_plain = runs or (by_column and said[0] in ("select", "perform") and "case" not in said)
                self._alter(ids, None if function == "unschedule" else given, certain and is_plain)
        return bool(starts)

    def _runs(self, tokens: Tokens) -> bool | None:
        """Whether the statement makes each of its calls once; None if only a server could tell."""
        head, *conditions = split(tokens, "where")
        said = words(head)
        if not (said[:1] in (["select"], ["perform"]) or said[1:2] == [":="]) or "case" in said:
            return None
        if len(split(head, "from")) > 1 and said[:3] != ["select", "*", "from"]:
            return None
        return self.table.holds(conditions[0]) if conditions else True

    def _bind(self, function: str, tokens: Tokens) -> dict[str, Tokens] | None:
        positional, named = arguments(tokens)
        names = SIGNATURES[function]
        if function == "schedule":
            is_unnamed = len(positional) + len(named) == 2
            names = names[1:] if is_unnamed else names + LIGHTDB_COLUMNS * self._lightdb
        if function == "unschedule":
            positional, named = [*positional, *named.values()], {}
        given = dict(zip(names, positional, strict=False)) | named
        required = {"schedule", "command"} if function.startswith("schedule") else {"job_id"}
        return given if len(positional) <= len(names) and required <= given.keys() <= set(names) else None

    def _change(self, tokens: Tokens, certain: bool, verb: str) -> None:
        """UPDATE or DELETE, from just after the table's name."""
        head = split(tokens, "where")[0]
        given = None
        if verb == "update":
            given = {part[0].value: part[2:] for part in split(head[1:], ",") if words(part[1:2]) == ["="]}
        simple = words(head[:1]) == ["set"] and bool(given) if verb == "update" else not head
        self._alter(self.table.where(tokens[len(head) :]) if simple else None, given, certain)

    def _alter(self, ids: Ids, given: Mapping[str, Tokens] | None, certain: bool) -> None:
        """Change the rows, or remove them if nothing is given."""
        if ids is None:
            self._leave_out("This changes jobs that only the server could pick out.")
        elif not ids and given is not None:
            self._leave_out("This changes a job that the script has not scheduled.")
        if ids is None or not certain:
            done = "removed" if given is None else "changed"
            self.table.doubt(ids, f"A statement that is not replayed may have {done} it.", self._place)
        elif given is None:
            for number in ids:
                del self.table.rows[number]
        else:
            for number in ids:
                self.table.alter(number, given, self._place)

    def _leave_out(self, text: str) -> None:
        self.translation.leave_out(text, self._place)
