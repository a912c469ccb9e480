"""The ready-made Django project around the two apps: wiring only."""

# Importing the package makes this the current Celery app in every process, the web included.
from project.celery import app as celery_app

__all__ = ["celery_app"]
