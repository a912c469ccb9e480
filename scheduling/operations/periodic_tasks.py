"""Keeps a job from running beside the django-celery-beat row that it was imported from."""

from django.apps import apps

from scheduling.definitions.bundle import valid_name
from scheduling.errors import HorologError
from scheduling.models import Job

APP = "django_celery_beat"


def require_disabled(job: Job) -> None:
    """A job that is imported as paused leaves its row enabled, and Beat goes on firing that row."""
    if not (task := job.definition.python) or not apps.is_installed(APP):
        return
    enabled = apps.get_model(APP, "PeriodicTask").objects.filter(task=task, enabled=True)
    if job.name in map(valid_name, enabled.values_list("name", flat=True)):
        raise HorologError(
            f"The periodic task {job.name} is enabled, so both it and this job would fire. Disable it first."
        )
