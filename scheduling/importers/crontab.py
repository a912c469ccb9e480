"""Crontabs as Vixie cron and cronie read them: a user's, or the system's with its user column."""

import re
from pathlib import Path

from scheduling.files.disk import files_beneath, read_text
from scheduling.importers.translation import (
    CARRY_ON_AFTER_ERRORS,
    UNLIMITED_OVERLAP,
    Draft,
    Translation,
    mail_addresses,
    slug,
)

_VARIABLE = re.compile(r"""(["']?)([^\s="']++)\1\s*=\s*(.*)""")
_ENTRY = re.compile(r"(@\S++|(?:\S++\s++){4}\S++)\s++(.+)")
_USER = re.compile(r"([A-Za-z_][\w.@-]*+\$?)\s++(.+)")
_COMMAND = re.compile(r"((?:[^\\%]++|\\.?)*+)(?:%(.*))?")
_PROGRAM = re.compile(r"(?:cd\s[^;&]*+[;&]+\s*)?(?:\w+=\S*\s+)*+(\S*)")
_DAEMON_ONLY = ("MAILFROM", "RANDOM_DELAY", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING")
_DEFAULTS = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin"}


def translate(path: Path, zone: str, *, system: bool) -> Translation:
    translation = Translation()
    translation.note("Every job runs as the worker's user, not as the crontab's.")
    translation.note(
        f"Times without CRON_TZ are read in {zone}. If cron ran in another zone, give --timezone."
    )
    for file in files_beneath(path) if path.is_dir() else [path]:
        if system and file != path and not re.fullmatch(r"[A-Za-z0-9_-]+", str(file.relative_to(path))):
            translation.leave_out(
                "Debian's cron skips a file of this name. To import it, name it.", str(file)
            )
        else:
            _Crontab(translation, file, zone, system).read()
    return translation


class _Crontab:
    def __init__(self, translation: Translation, path: Path, zone: str, system: bool) -> None:
        self.translation, self.path, self.zone, self.system = translation, path, zone, system
        self.variables = dict(_DEFAULTS)

    def read(self) -> None:
        title = ""
        for number, text in enumerate(read_text(self.path).split("\n"), 1):
            line, place = text.strip(), f"{self.path}:{number}"
            if not line or line.startswith("#"):
                title = line.lstrip("# \t")[:500]
                continue
            if variable := _VARIABLE.fullmatch(line):
                self._set(variable[2], variable[3], place)
            elif entry := _ENTRY.fullmatch(line):
                self._add(" ".join(entry[1].split()), entry[2], title, place)
            else:
                self.translation.leave_out(f"{line!r:.200} is neither a variable nor an entry.", place)
            title = ""

    def _set(self, name: str, value: str, place: str) -> None:
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
        self.variables[name] = value[1:-1] if quoted else value
        if name in _DAEMON_ONLY:
            self.translation.note(f"{name} reaches the commands, but has no effect on Horolog.", place)
        elif name == "TZ":
            self.translation.note("TZ reaches the commands. As in cron, it does not move their times.", place)
        elif name == "MAILTO" and self.variables[name]:
            self.translation.note(
                "MAILTO gets an alert when a job fails; output is kept with the run.", place
            )

    def _add(self, schedule: str, rest: str, title: str, place: str) -> None:
        user = _USER.fullmatch(rest)
        if self.system and not user:
            self.translation.leave_out(f"{rest!r:.200} has no user column. Is this a user's crontab?", place)
            return
        command, stdin = _split(user[2] if user and self.system else rest)
        env = dict(self.variables)
        zone, recipients = env.pop("CRON_TZ", ""), env.pop("MAILTO", "")
        draft = self.translation.draft(("jobs", self._name(command)), place)
        draft.keys = {
            "title": title,
            "schedule": schedule,
            "dialect": "cron",
            "timezone": zone or self.zone,
            "shell": command,
            "stdin": stdin,
            "interpreter": env["SHELL"],
            "cwd": env.get("HOME", "~"),
            "env": env,
            "alert": mail_addresses(recipients, draft),
            **UNLIMITED_OVERLAP,
            "catch_up": "none",
            "timeout": 0,
            **CARRY_ON_AFTER_ERRORS,
        }
        if user and self.system:
            draft.note(f"Cron ran this as {user[1]}. Here it runs as the worker's user.")
        _point_out_slips(draft, command, stdin)

    def _name(self, command: str) -> str:
        program = found[1] if (found := _PROGRAM.match(command)) else ""
        return "-".join(filter(None, [slug(self.path.stem, 4), slug(Path(program).stem, 4)]))


def _split(text: str) -> tuple[str, str]:
    """The first unescaped % ends the command. The rest is its input, in which each further % ends a line."""
    command, stdin = found.groups("") if (found := _COMMAND.fullmatch(text)) else (text, "")
    command, stdin = (
        re.sub(r"\\.|%", lambda sign: {"\\%": "%", "%": "\n"}.get(sign[0], sign[0]), part)
        for part in (command, stdin)
    )
    return command, stdin and stdin.removesuffix("\n") + "\n"


def _point_out_slips(draft: Draft, command: str, stdin: str) -> None:
    if re.match(r"root\s", command):
        draft.differs("The command begins with 'root'. If that is a user column, import as system-crontab.")
    if re.match(r"[*?\d][*?\d/,-]*+\s", command):
        draft.differs("The command begins with what looks like a sixth field, but a crontab has five.")
    if re.search(r"\{\{\s*[A-Za-z_][\w.]*+\s*(\}\}|\|)|<%", command + "%" * bool(stdin)):
        draft.note("The command seems to hold a template's placeholder. It is passed on as it stands.")
    if stdin:
        draft.note("As in cron, an unescaped % ends the command, and the rest is its standard input.")
