"""Safe defaults for Flower, which by itself answers anyone on every interface."""

import sys

from django.conf import settings
from flower.options import options
from flower.views.monitor import Metrics
from tornado.web import authenticated

from project import home


def secure() -> None:
    """Listen on loopback and ask for a login, unless Flower's own options already say where and whom."""
    options.address = options.address or "127.0.0.1"
    if not (options.basic_auth or options.auth):
        options.basic_auth = [settings.HOROLOG_FLOWER_AUTH]
        stored = settings.HOROLOG_HOME / home.FLOWER_LOGIN
        print(f"Flower's login is HOROLOG_FLOWER_AUTH or, if that is unset, in {stored}", file=sys.stderr)
    # Flower leaves /metrics open, and its labels are job names.
    Metrics.get = authenticated(Metrics.get)
