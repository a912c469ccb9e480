"""`horolog` and manage.py: Django's commands, with ours first and errors in one line."""

import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path

import kombu.exceptions
from django import db
from django.core.exceptions import ImproperlyConfigured
from django.core.management import ManagementUtility, get_commands, load_command_class

import project.celery  # noqa: F401
from scheduling.cli.terminal import harmless
from scheduling.db import timeouts

OUR_APPS = ("project", "scheduling", "workers")
MISSING_SCHEMA = ("no such table", "no such column", "has no column", "UndefinedTable", "UndefinedColumn")


class Commands(ManagementUtility):
    def main_help_text(self, commands_only: bool = False) -> str:
        if commands_only:
            return super().main_help_text(commands_only)
        if self.settings_exception:
            raise self.settings_exception
        ours = {name: app for name, app in sorted(get_commands().items()) if app in OUR_APPS}
        summaries = [
            f"  {name:<13}{_first_line(load_command_class(app, name).help)}" for name, app in ours.items()
        ]
        return "\n".join(
            [
                f"usage: {self.prog_name} COMMAND [ARGS]\n",
                *summaries,
                f"\n`{self.prog_name} COMMAND --help` explains one. Django's commands work too, such as",
                f"migrate, createsuperuser and changepassword; `{self.prog_name} help --commands` lists all.",
            ]
        )


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):
        print(version("horolog"))
        return
    try:
        Commands().execute()
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # `| head`; without the redirection Python complains again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        if "--traceback" in sys.argv:
            raise
        sys.exit(harmless(explain(error)))


def explain(error: Exception) -> str:
    from redis import RedisError  # most commands never need this slow import

    cause = _first_line(str(error))
    if isinstance(error, db.Error) and any(sign in repr(error.__cause__) for sign in MISSING_SCHEMA):
        return f"The database is not migrated ({cause}). Run `{Path(sys.argv[0]).name} migrate`."
    if isinstance(error, db.OperationalError | db.InterfaceError):
        cause = timeouts.describe(error)
        return f"Cannot use the database ({cause}). Check HOROLOG_DATABASE_URL and the server."
    if isinstance(error, RedisError | kombu.exceptions.OperationalError):
        return f"Cannot use Redis ({cause}). Start `up`, or check HOROLOG_REDIS_URL and the server."
    if isinstance(error, ImproperlyConfigured):
        return cause
    return f"{type(error).__name__}: {cause} (--traceback shows where)"


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
