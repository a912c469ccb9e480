"""Django's settings for django-celery-beat and django-celery-results, which keep their connections."""

from environ import Env

INSTALLED_APPS = ["django_celery_beat", "django_celery_results"]
DATABASES = {"default": Env().db_url("HOROLOG_DATABASE_URL") | {"CONN_MAX_AGE": 600}}
SECRET_KEY = "benchmarks"
TIME_ZONE = "UTC"
