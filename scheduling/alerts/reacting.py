"""A job's incidents. The engine calls these under the job's row lock, so they commit with their cause."""

from django.utils import timezone

from scheduling.alerts import incidents, messages
from scheduling.alerts.recipients import Directory
from scheduling.models import Incident, Job, JobState, Run, RunState


def job_stopped(job: Job, run: Run | None) -> None:
    # It may have been resumed and stopped again with no success between, and a stop always alerts.
    for earlier in incidents.still_open().filter(job=job, kind=Incident.Kind.STOPPED):
        incidents.close(earlier, timezone.now())
    _raise(Incident.Kind.STOPPED, job, "is stopped until a person resumes it", job.reason, run)


def run_ended(job: Job, run: Run, retried: bool) -> None:
    if run.state == RunState.LOST:
        again = " It will be tried again." if retried else ""
        _raise(Incident.Kind.LOST, job, f"lost run {run.pk}", run.message + again, run)
    elif job.state == JobState.STOPPED or retried:
        return
    elif run.state == RunState.SUCCEEDED:
        if job.alerted and not run.is_resident:
            _recover(job, run)
    elif run.counts_as_error and job.failures >= job.definition.alert_after:
        ending = "timed out" if run.state == RunState.TIMED_OUT else "failed"
        news = ending if job.failures == 1 else f"failed {job.failures:,} times in a row"
        _raise(Incident.Kind.FAILING, job, news, f"Run {run.pk} {ending}. {run.message}", run)


def _raise(kind: str, job: Job, news: str, cause: str, run: Run | None) -> None:
    if not (people := Directory().of_job(job)):
        return
    now = timezone.now()
    incident, is_new = incidents.begin(kind, str(job.pk), now, job)
    if is_new:
        incidents.tell(incident, dict.fromkeys(people, messages.about_job(job, news, cause, run)), now)
        _mark(job, alerted=True)


def _recover(job: Job, run: Run) -> None:
    now = timezone.now()
    if over := [each for each in incidents.still_open().filter(job=job) if incidents.close(each, now)]:
        message = messages.about_job(job, "has recovered", f"Run {run.pk} succeeded.", run)
        latest = max(over, key=lambda incident: incident.pk)
        incidents.tell(latest, dict.fromkeys(Directory().of_job(job), message), now, recovery=True)
    _mark(job, alerted=False)


def _mark(job: Job, alerted: bool) -> None:
    job.alerted = alerted
    job.save(update_fields=["alerted"])
