"""`requires`: a due time is run only if other jobs succeeded shortly before it."""

from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth import get_user_model

from scheduling import access
from scheduling.definitions import JobDefinition
from scheduling.definitions.values import format_duration
from scheduling.errors import NotFoundError
from scheduling.models import Job


def required_job(definition: JobDefinition, name: str, user: Any = None) -> Job:
    """A bare name means a job of the same owner. Any other must be visible to the owner and to `user`."""
    owner = (
        get_user_model()._default_manager.get_by_natural_key(definition.owner) if definition.owner else None
    )
    return access.find(
        access.jobs(owner) & access.jobs(user), name if "/" in name else f"{definition.owner or ''}/{name}"
    )


def first_unmet(definition: JobDefinition, due: datetime) -> str:
    for needed in definition.requires:
        try:
            job = required_job(definition, needed.job)
        except NotFoundError:
            return f"It requires {needed.job}, which is not there."
        if not job.last_success_at or job.last_success_at < due - timedelta(seconds=needed.within):
            last = f" Its last run ended as {job.last_outcome}." if job.last_outcome else ""
            return (
                f"It requires {needed.job} to have succeeded within {format_duration(needed.within)}.{last}"
            )
    return ""
