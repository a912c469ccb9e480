"""Runs a job's work in the test's own process, against real servers."""

import io
import logging
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

from django.utils import timezone

from scheduling import Context, conf
from scheduling.definitions import JobDefinition
from workers.protocol.masking import Masker

RUN_ID, HOLDER = 7, "a" * 32


def perform(*, trusted=True, holder=HOLDER, guard=None, **keys):
    """The outcome's fields, and `log`."""
    definition, log = JobDefinition.read("job", keys), io.StringIO()
    logger = logging.Logger("job")
    logger.addHandler(logging.StreamHandler(log))
    context = Context("job", RUN_ID, 1, timezone.now(), dict(definition.params), logger, holder=holder)
    masker = Masker(value for name, value in conf.resources("secret").items() if name in definition.secrets)
    request = SimpleNamespace(definition=definition, trusted=trusted, masker=masker)
    outcome = import_module(f"workers.kinds.{definition.kind}").run(request, context, guard or mock.Mock())
    return SimpleNamespace(**vars(outcome), log=log.getvalue())


@dataclass
class Database:
    name: str
    url: str
    server: object = None

    @property
    def env(self):
        return {f"HOROLOG_CONNECTION_{self.name.upper()}": self.url}

    def perform(self, **keys):
        with mock.patch.dict(os.environ, self.env):
            return perform(connection=self.name, **keys)

    def query(self, statement):
        """Through a connection of the test's own."""
        if self.server:
            connection = self.server.connect(self.url.rpartition("/")[2])
        else:
            connection = sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None)
        with closing(connection):
            cursor = connection.cursor()
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def sleep(self, mark):
        """A statement that outlasts any test."""
        return f"SELECT {'pg_sleep' if self.name == 'postgres' else 'SLEEP'}(600), '{mark}'"

    def is_running(self, mark):
        listing = {
            "postgres": "SELECT query FROM pg_stat_activity WHERE datname = current_database()",
            "mariadb": "SELECT info FROM information_schema.processlist",
        }
        return any(f"'{mark}'" in (statement or "") for (statement,) in self.query(listing[self.name]))
