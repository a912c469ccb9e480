"""Retires the jobs that are no longer in their source's files."""

from collections.abc import Sequence

from django.db.models import Count

from scheduling import access, batches
from scheduling.catalog.applying import Applying, Difference
from scheduling.catalog.sources import Members, Source
from scheduling.db import sql
from scheduling.engine.core import endings, planner
from scheduling.errors import HorologError, Problem
from scheduling.models import Job, Run
from scheduling.models.states import REQUESTS

MOST_NAMED = 5


def check_source(applying: Applying, source: Source, members: Members) -> None:
    """Refuse to prune a source without a name if it is unclear which jobs came from it."""
    if members.other_names:
        raise HorologError(
            f"These files or jobs were applied with --source {min(members.other_names)}, "
            "so --prune needs that too."
        )
    for old_root, jobs in members.doubtful.items():
        names = _listed([job.identity[1] for job in jobs])
        doubt = f"--prune cannot tell whether these files replace {old_root}, which defined {names}."
        if not source.name and members.is_new:
            raise HorologError(
                f"{doubt} If they do, `jobs retire` those first. Either way, name these files with "
                "--source NAME from now on. Nothing was stored."
            )
        advice = "Those go on running: `jobs retire` them, or apply their files with a --source of their own."
        applying.report.warnings.append(Problem("", "", "", f"{doubt} {advice}"))


def refuse_most(applying: Applying, leaving: list[Job], members: Members) -> None:
    """An emptied file or a wrong folder is likelier than a wish to retire most of a source."""
    if len(leaving) > max(1, len(members.paths) / 2) and not applying.force:
        names = _listed(sorted(job.full_name for job in leaving))
        message = (
            f"--prune would retire {len(leaving):,} of the {len(members.paths):,} jobs that came from these "
            f"files: {names}. If the files are right, add --force."
        )
        applying.problems.append(Problem("", "", "", message))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
    return ", ".join(names[:MOST_NAMED]) + more


def retire(applying: Applying, jobs: list[Job]) -> None:
    planner.plan_jobs(applying.tx, jobs)
    leaving = [job.pk for job in jobs]
    waiting = Run.objects.waiting().filter(job__in=sql.among(leaving), role__in=REQUESTS)
    requests = dict(waiting.values_list("job").annotate(Count("pk")))
    for job in jobs:
        if chain := job.chains.first():
            message = f"is no longer in its file, but is a step of the chain {chain.name}. Remove that first."
            applying.problems.append(Problem("job", job.name, "", message))
        if job.followed and (staying := batches.after(job).exclude(pk__in=sql.among(leaving))).exists():
            names = batches.listing(staying, access.jobs(applying.actor.user))
            message = f"is no longer in its file, but is in the `after` of {names}. Take it out there first."
            applying.problems.append(Problem("job", job.name, "", message))
        access.require(applying.actor, "delete_job", job)
        if count := requests.get(job.pk):
            _drop_requests(applying, job, count)
        endings.retire(applying.tx, job, f"it is no longer in {job.source}.", applying.actor)
        applying.tx.set(job, source="", source_name="", applied_revision_id=None)
        applying.report.differences.append(Difference("job", job.full_name, "retired"))


def _drop_requests(applying: Applying, job: Job, count: int) -> None:
    """Retiring a job drops the requests that wait for it, so that takes `force`."""
    fact = (
        f"is no longer in its file, and retiring it drops {count:,} waiting one-off(s) or other request(s)."
    )
    if applying.force:
        applying.report.warnings.append(Problem("job", job.name, "", fact))
    else:
        advice = "Keep it in the file until they have run, or add --force."
        applying.problems.append(Problem("job", job.name, "", f"{fact} {advice}"))
