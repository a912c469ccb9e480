"""`requires`: a due time is run only if other jobs succeeded shortly before it."""

from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth import get_user_model

from scheduling import access
from scheduling.definitions import JobDefinition
from scheduling.definitions.values import format_duration
from scheduling.errors import NotFoundError
from scheduling.models import Job


def required_job(definition: JobDefinition, owner_id: int | None, name: str, user: Any = None) -> Job:
    """A bare name means a job of the same owner. Any other must be visible to the owner and to `user`."""
    owner = None if owner_id is None else get_user_model()._default_manager.get(pk=owner_id)
    return access.find(
        access.jobs(owner) & access.jobs(user), name if "/" in name else f"{definition.owner or ''}/{name}"
    )


def first_unmet(dependent: Job, due: datetime) -> str:
    definition = dependent.definition
    for needed in definition.requires:
        try:
            job = required_job(definition, dependent.owner_id, needed.job)
        except NotFoundError:
            return f"It requires {needed.job}, which is not there."
        if not job.last_success_at or job.last_success_at < due - timedelta(seconds=needed.within):
            is_told = job.last_outcome and access.is_shared_as_widely(job, dependent)
            last = f" Its last run ended as {job.last_outcome}." if is_told else ""
            return (
                f"It requires {needed.job} to have succeeded within {format_duration(needed.within)}.{last}"
            )
    return ""
