"""System checks for settings that would break the promise."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from scheduling import conf
from scheduling.rules import RuleError, parse_zone
from workers.transport import broker

SHORTEST_LEASE = 2
NUMBERS = (
    "OVERDUE_SECONDS",
    "SHUTDOWN_SECONDS",
    "KILL_GRACE_SECONDS",
    "KEEP_RUNS",
    "KEEP_DAYS",
    "KEEP_FAILURES_DAYS",
    "KEEP_AUDIT_DAYS",
)


@checks.register("horolog")
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    return [*_own_settings(), *_database(), *_celery()]


def _own_settings() -> Iterator[checks.CheckMessage]:
    try:
        for name in NUMBERS:
            conf.number(f"HOROLOG_{name}", 30)
        if conf.lease_seconds() < SHORTEST_LEASE:
            hint = f"Set it to {SHORTEST_LEASE} or more; the default is 30."
            yield checks.Error(
                "HOROLOG_LEASE_SECONDS is so short that healthy runs would be lost.", hint, id="horolog.E001"
            )
    except ImproperlyConfigured as error:
        yield checks.Error(str(error), id="horolog.E002")
    try:
        parse_zone(conf.time_zone())
    except RuleError as error:
        yield checks.Error(f"HOROLOG_TIME_ZONE: {error}", id="horolog.E003")
    if (url := conf.text("HOROLOG_PING_URL")) and not url.startswith(("http://", "https://")):
        yield checks.Error("HOROLOG_PING_URL must begin with https:// or http://.", id="horolog.E011")
    if not settings.USE_TZ:
        yield checks.Error(
            "Without USE_TZ, due times are ambiguous.", "Set USE_TZ = True.", id="horolog.E004"
        )


def _database() -> Iterator[checks.CheckMessage]:
    options = connection.settings_dict["OPTIONS"]
    if connection.vendor not in ("postgresql", "sqlite"):
        message = f"Horolog cannot keep its records in {connection.display_name}."
        yield checks.Error(message, "Use PostgreSQL or SQLite as the default database.", id="horolog.E005")
    if connection.vendor == "sqlite" and str(options.get("transaction_mode")).upper() not in (
        "IMMEDIATE",
        "EXCLUSIVE",
    ):
        hint = 'Set DATABASES["default"]["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 20}.'
        yield checks.Warning(
            "SQLite's deferred transactions fail when processes race.", hint, id="horolog.W001"
        )
    if options.get("isolation_level") not in (None, 1, 2):
        message = "Caps are counted after a lock is taken, which needs the isolation level READ COMMITTED."
        yield checks.Error(message, "Remove isolation_level from the database's OPTIONS.", id="horolog.E006")
    if not connection.settings_dict["AUTOCOMMIT"]:
        yield checks.Error(
            "Without AUTOCOMMIT no run would be committed.", "Remove that setting.", id="horolog.E007"
        )


def _celery() -> Iterator[checks.CheckMessage]:
    config = broker.app.conf
    if not broker.url().startswith(("redis://", "rediss://", "redis+socket://")):
        hint = "Set CELERY_BROKER_URL, and import the Celery app in the project's __init__.py."
        yield checks.Error("Celery's broker is not Redis.", hint, id="horolog.E008")
    if "json" not in config.accept_content and "application/json" not in config.accept_content:
        yield checks.Error(
            "Workers would refuse Horolog's messages.", 'Add "json" to accept_content.', id="horolog.E009"
        )
    if not apps.is_installed("django_celery_beat") and config.beat_schedule:
        hint = 'Add "django_celery_beat" to INSTALLED_APPS.'
        yield checks.Error("The entries of beat_schedule would not fire.", hint, id="horolog.E010")
    if not config.worker_disable_prefetch:
        message = "A busy worker will hold back runs that an idle one could start."
        yield checks.Warning(message, "Set CELERY_WORKER_DISABLE_PREFETCH = True.", id="horolog.W002")
    if config.broker_connection_max_retries is not None:
        message = "Workers will give up during a long outage of Redis."
        yield checks.Warning(message, "Set CELERY_BROKER_CONNECTION_MAX_RETRIES = None.", id="horolog.W003")
