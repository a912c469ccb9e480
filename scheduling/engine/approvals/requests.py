"""Stores a run's request for approval and who asked for the run, and notices when its values may change."""

from collections.abc import Iterable
from datetime import datetime

from django.db.models import Q

from scheduling.access.approvers import Asker
from scheduling.db import sql
from scheduling.engine.after.upstream import Upstreams
from scheduling.engine.approvals.rules import Terms, current_request
from scheduling.engine.core.decisions import Ending
from scheduling.engine.core.transitions import Transaction
from scheduling.models import Approval, Job, Reason, Run
from scheduling.models.run import SCHEDULED

_FOLLOWERS_WITH_APPROVERS = """SELECT DISTINCT link.job_id FROM scheduling_dependency link
    JOIN scheduling_approver approver ON approver.job_id = link.job_id
    WHERE link.target_id = %s AND link.waits"""


def ask(tx: Transaction, run: Run, job: Job, upstreams: Upstreams) -> None:
    """Give a run that waits for approval a request, unless it has one for its present terms."""
    if run.reason != Reason.APPROVAL:
        return
    terms, earlier = Terms.of(run, job, upstreams), current_request(run)
    if earlier and earlier.digest == terms.digest and earlier.run_id == run.pk:
        return
    if earlier:
        tx.set(earlier, is_current=False)
    names = {"run_id": tx.with_id(run).pk, "first_attempt_id": run.first_attempt_id or run.pk}
    tx.add(Approval(**names, **terms._asdict(), job_id=job.pk, digest=terms.digest, asked_at=tx.now))


def note_askers(tx: Transaction, run: Run, askers: Iterable[Asker]) -> None:
    """Add to those whose request has made, moved or freed the run. None of them can approve it."""
    known = run.asked_by or []
    tx.set(run, asked_by=[*known, *(each for each in askers if each not in known)] or None)


def reconsider_followers(tx: Transaction, job: Job, due: datetime) -> None:
    """Wake the runs that wait for approval with what this job returned, from that due time on.

    Their jobs need not be locked. A run that another transaction has is left out: a decision checks anyway.
    """
    if not (job.followed and (job_ids := [key for (key,) in sql.execute(_FOLLOWERS_WITH_APPROVERS, job.pk)])):
        return
    takes_the_latest = Q(arrived__isnull=True) & ~Q(piece=SCHEDULED)
    waiting = Run.objects.due().waiting().filter(job__in=sql.among(job_ids), reason=Reason.APPROVAL)
    affected = waiting.filter(Q(due_at__gte=due) | takes_the_latest, attempt=1)
    for run in affected.select_for_update(no_key=True, skip_locked=True):
        tx.wake_run(run)


def after_run(tx: Transaction, ending: Ending) -> None:
    reconsider_followers(tx, ending.job, ending.run.due_at)
