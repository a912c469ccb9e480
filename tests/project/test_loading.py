"""A command loads only what it needs."""

import argparse
import sys

import pytest
from django.contrib import admin
from django.core import checks
from django.core.management import load_command_class

from project.commands import OURS
from scheduling.loading import Deferred
from scheduling.models import Job
from tests.rig import forking
from tests.rig.cluster import ROOT
from tests.rig.processes import clean_environment

REPORTING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from project.cli import main
main()
"""
WITHOUT_SETTINGS = {"celery", "kombu", "redis", "pydantic", "django.db.models", "project.settings"}


def run(env, *arguments):
    """What the command printed, and the modules that it loaded."""
    done = forking.run([sys.executable, "-c", REPORTING, *arguments], env=env, cwd=ROOT, fresh=True)
    assert done.returncode == 0, done.stderr
    assert "project.cli" in done.stderr.split()
    return done.stdout, set(done.stderr.split())


@pytest.mark.parametrize(
    ("arguments", "expected", "unneeded"),
    [
        ("--version", ".", {"django", "scheduling"}),
        ("--help", "  forecast  ", WITHOUT_SETTINGS),
        ("jobs run --help", "--downstream", WITHOUT_SETTINGS),
        ("help up", "--flower-port", WITHOUT_SETTINGS),
    ],
)
def test_help_needs_no_settings_and_no_home(tmp_path, arguments, expected, unneeded):
    printed, loaded = run(clean_environment() | {"HOROLOG_HOME": str(tmp_path / "home")}, *arguments.split())
    assert expected in printed
    assert not loaded & unneeded
    assert not (tmp_path / "home").exists()


def test_a_short_command_loads_no_pages_no_importers_and_no_worker(sqlite_cluster):
    sqlite_cluster.apply('[jobs.backup]\nshell = "true"\nschedule = "0 3 * * *"')
    printed, loaded = run(sqlite_cluster.environment(), "jobs", "pause", "backup")
    assert printed == "backup is paused.\n"
    ours = {
        "scheduling.admin",
        "scheduling.files",
        "scheduling.importers.formats",
        "workers.signals",
        "workers.pool",
    }
    assert not loaded & {"redis", "rich", "holidays", "ninja", "httpx", *ours}


def handlers_of(parser):
    if handler := parser.get_default("handler"):
        yield handler
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                assert subparser.get_default("handler"), subparser.prog
                yield from handlers_of(subparser)


def test_every_handler_that_a_parser_names_exists():
    parsers = [load_command_class(app, name).create_parser("horolog", name) for name, app in OURS.items()]
    named = [
        handler for parser in parsers for handler in handlers_of(parser) if isinstance(handler, Deferred)
    ]
    assert len(named) > 40
    assert all(callable(handler.load()) for handler in named)


def test_the_pages_pass_the_admins_checks_which_see_only_loaded_pages():
    assert admin.site.is_registered(Job)
    assert checks.run_checks(tags=[checks.Tags.admin]) == []
