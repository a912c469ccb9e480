"""Safe defaults for Flower, which by itself answers anyone on every interface."""

import logging

from django.conf import settings
from flower.options import options  # type: ignore[import-untyped]
from flower.views.monitor import Metrics  # type: ignore[import-untyped]
from tornado.web import authenticated

from project import home


def secure() -> None:
    """Listen on loopback and ask for a login, unless Flower's own options already say where and whom."""
    options.address = options.address or "127.0.0.1"
    if not (options.basic_auth or options.auth):
        options.basic_auth = [settings.HOROLOG_FLOWER_AUTH]
        stored = settings.HOROLOG_HOME / home.FLOWER_LOGIN
        logging.getLogger("flower").info("The login is in HOROLOG_FLOWER_AUTH or else in %s", stored)
    # Flower leaves /metrics open, and its labels are job names.
    Metrics.get = authenticated(Metrics.get)
