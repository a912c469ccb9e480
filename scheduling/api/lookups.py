"""Finds what a path names, among what the caller sees. What is someone else's is simply not there."""

from scheduling import access
from scheduling.api.auth import Call
from scheduling.errors import NotFoundError
from scheduling.models import Chain, Job, Run


def job(request: Call, name: str, owner: str | None) -> Job:
    return access.find(access.jobs(request.auth.user), full_name(name, owner))


def chain(request: Call, name: str, owner: str | None) -> Chain:
    return access.find(access.chains(request.auth.user), full_name(name, owner))


def run(request: Call, id: int) -> Run:
    if not (found := access.runs(request.auth.user).filter(pk=id).first()):
        raise NotFoundError(f"There is no run {id}.")
    return found


def full_name(name: str, owner: str | None) -> str:
    return name if owner is None else f"{owner}/{name}"
