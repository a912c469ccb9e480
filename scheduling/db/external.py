"""Opens the databases that HOROLOG_CONNECTION_<NAME> names. No error shows the URL or its password."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, Error
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.utils import ConnectionHandler
from environ import Env  # type: ignore[import-untyped]

from scheduling import conf
from scheduling.db import drivers
from scheduling.errors import HorologError, one_line

CONNECT_SECONDS = 10
VENDORS = {
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}
DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    # Keepalives, because firewalls forget a connection that is silent during a long statement.
    "postgresql": {"connect_timeout": CONNECT_SECONDS, "keepalives_idle": 60},
    "mysql": {"connect_timeout": CONNECT_SECONDS, "isolation_level": None},  # the server's own level
    "sqlite": {"timeout": 20},
}


def vendor(name: str) -> str:
    """Django's word for the connection's kind of database: postgresql, mysql or sqlite."""
    scheme = _scheme(name)
    if scheme not in VENDORS:
        raise HorologError(f"{_variable(name)} must begin with postgresql://, mysql:// or sqlite://.")
    if lack := missing_driver(name):
        raise HorologError(f"The connection {name!r} cannot be used: {lack}")
    return VENDORS[scheme]


@contextmanager
def open_connection(name: str, **options: Any) -> Iterator[BaseDatabaseWrapper]:
    """A new connection in autocommit, unknown to `django.db.connections`. `options` go to the driver."""
    config = _config(name)
    config["OPTIONS"] = DEFAULT_OPTIONS[vendor(name)] | config.get("OPTIONS", {}) | options
    if vendor(name) == "mysql":
        import pymysql

        sys.modules.setdefault("MySQLdb", pymysql)  # the only driver that Django's backend asks for
    alias = f"horolog_connection_{name}"
    try:
        database = ConnectionHandler({DEFAULT_DB_ALIAS: {}, alias: config}).create_connection(alias)
        database.ensure_connection()
    except (Error, ImproperlyConfigured, OSError, TypeError, ValueError) as error:
        cause = one_line(error)
        for password in filter(None, (config.get("PASSWORD"), config["OPTIONS"].get("password"))):
            cause = cause.replace(str(password), "***")
        raise HorologError(f"The connection {name!r} could not be opened: {cause}") from None
    try:
        yield database
    finally:
        database.close()


def missing_driver(name: str) -> str | None:
    return drivers.lack(VENDORS.get(_scheme(name), ""))


def _scheme(name: str) -> str:
    return _url(name).partition("://")[0].lower()


def _variable(name: str) -> str:
    return f"HOROLOG_CONNECTION_{name.upper()}"


def _url(name: str) -> str:
    if not (url := conf.resources("connection").get(name.lower())):
        raise HorologError(f"The connection {name!r} is not configured: {_variable(name)} is not set here.")
    return url.strip()


def _config(name: str) -> dict[str, Any]:
    kind = vendor(name)
    url = f"{kind}://{_url(name).partition('://')[2]}"
    try:
        parts = urlsplit(url)
        if kind != "sqlite" and "@" in parts.path + parts.query + parts.fragment:
            raise ValueError  # a part of the password would pass for the host, and appear in errors
        with warnings.catch_warnings(action="ignore"):
            config: dict[str, Any] = Env.db_url_config(url)
    except ValueError:
        raise HorologError(
            f"{_variable(name)} is not a database URL. Percent-encode any / ? # or @ in its parts."
        ) from None
    if kind == "sqlite" and (parts.netloc or not Path(config["NAME"]).is_absolute()):
        raise HorologError(f"{_variable(name)} must name a file in full: sqlite:////absolute/path.")
    return config
