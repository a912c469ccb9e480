"""What a user may do, by their permissions and their groups' grants."""

from collections.abc import Iterator
from typing import Any

from django.contrib.auth import get_user_model

from scheduling.access.audit import Actor
from scheduling.access.visibility import chains, jobs, sees_all
from scheduling.definitions import DEFAULT_CLASS, JobDefinition
from scheduling.errors import ForbiddenError, NotFoundError
from scheduling.models import Chain, Grant, Job

ENVIRONMENT_KEYS = ("env", "cwd", "java_options")


def permits(user: Any, permission: str) -> bool:
    return user is None or bool(user.has_perm(f"scheduling.{permission}"))


def require(actor: Actor, permission: str, subject: Job | Chain | None = None) -> None:
    if subject and not sees_all(actor.user):
        rows = jobs(actor.user) if isinstance(subject, Job) else chains(actor.user)
        if not rows.filter(pk=subject.pk).exists():
            raise NotFoundError(f"There is no such {subject._meta.verbose_name}.")
    if not permits(actor.user, permission):
        raise ForbiddenError(f"You lack the permission scheduling.{permission}.")


def refusals_to_define(user: Any, definition: JobDefinition) -> Iterator[tuple[str, str]]:
    """The keys that keep this user from saving such a job, each with the cause."""
    if sees_all(user):
        return
    if not permits(user, f"define_{definition.kind}_job"):
        yield definition.kind, f"you lack the permission to define {definition.kind} jobs."
    for key in ENVIRONMENT_KEYS:
        if getattr(definition, key) and not permits(user, "set_job_env"):
            yield key, "you lack the permission to set a job's environment."
    for key, what in _missing_grants(user, definition):
        yield key, f"none of your groups was granted {what}."


def refusals_to_edit(user: Any, job: Job, new: JobDefinition) -> Iterator[tuple[str, str]]:
    yield from refusals_to_define(user, job.definition)
    if not sees_all(user) and new.http and new.http != job.definition.http and is_trusted(job.owner_id):
        yield "http", "this job's owner may call any host, so only a superuser can change the request."


def require_to_override(user: Any, job: Job) -> None:
    """Other parameters change what a run does with the owner's rights, just as an edit would."""
    for _, cause in refusals_to_define(user, job.definition):
        raise ForbiddenError(f"You can run this job only with its own parameters: {cause}")


def refusal_to_run(owner_id: int | None, definition: JobDefinition) -> tuple[str, str] | None:
    """A job runs with its owner's rights as they are now, not as they were when it was saved."""
    if owner_id is None:
        return None
    owner = get_user_model()._default_manager.get(pk=owner_id)
    if not owner.is_active:
        return "owner", f"the owner {owner.get_username()} is not an active user."
    for key, what in _missing_grants(owner, definition):
        return key, f"none of {owner.get_username()}'s groups is granted {what}."
    return None


def is_trusted(owner_id: int | None) -> bool:
    """Whether this owner's jobs may call any host."""
    return owner_id is None or sees_all(get_user_model()._default_manager.get(pk=owner_id))


def granted(user: Any, kind: str) -> set[str]:
    return set(Grant.objects.filter(kind=kind, group__in=user.groups.all()).values_list("name", flat=True))


def may_grant(user: Any, kind: str, name: str) -> bool:
    return sees_all(user) or name in granted(user, kind)


def _missing_grants(user: Any, definition: JobDefinition) -> Iterator[tuple[str, str]]:
    secrets = definition.http.secret_headers.values() if definition.http else ()
    needs = (
        ("process_class", Grant.Kind.CLASS, {definition.process_class} - {DEFAULT_CLASS}),
        ("connection", Grant.Kind.CONNECTION, {definition.connection} if definition.connection else set()),
        ("http", Grant.Kind.SECRET, set(secrets)),
        ("alert", Grant.Kind.CHANNEL, {target.lower() for target in definition.alert if "@" not in target}),
    )
    for key, kind, names in needs:
        if names and not sees_all(user):
            yield from ((key, f"the {kind.label.lower()} {name!r}") for name in names - granted(user, kind))
