"""Point this process's own Django and Celery at another database or Redis, for the length of a `with`."""

import os
from contextlib import contextmanager
from unittest import mock

import django
import kombu.pools
from django.apps import apps
from django.conf import settings
from django.db import connections
from django.test import override_settings

from project import environment
from project.celery import app as celery_app


@contextmanager
def using_database(url):
    """Threads that start inside the block use this database too."""
    if not apps.ready:
        django.setup()
    config = connections.configure_settings({"default": environment.database(url)})
    former = connections["default"]
    forget_content_types = apps.get_model("contenttypes.ContentType").objects.clear_cache
    with mock.patch.dict(connections.settings, config), mock.patch.dict(settings.DATABASES, config):
        connections["default"] = connections.create_connection("default")
        forget_content_types()
        try:
            yield
        finally:
            connections["default"].close()
            connections["default"] = former
            forget_content_types()


@contextmanager
def using_redis(url):
    caches = {"default": environment.cache(url)}
    overrides = override_settings(HOROLOG_REDIS_URL=url, CACHES=caches, **environment.broker(url))
    with overrides, mock.patch.dict(os.environ, HOROLOG_REDIS_URL=url):
        _forget_broker()
        try:
            yield
        finally:
            _forget_broker()


def _forget_broker():
    kombu.pools.reset()
    celery_app._after_fork()  # Celery's only way to drop its pools
