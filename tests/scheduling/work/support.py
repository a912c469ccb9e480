import json

from django.utils import timezone

from scheduling.models import Alert, Job
from tests.scheduling.support import call

NIGHTLY = {"schedule": "0 3 * * *", "start_at": "2027-01-01"}


def at(day, hour, minute=0):
    """A time in March 2027. The clock starts on the first, at 00:30."""
    return timezone.now().replace(month=3, day=day, hour=hour, minute=minute, second=0, microsecond=0)


def due_times(runs, job=None):
    return [f"{run.due_at:%m-%d %H:%M}" for run in runs if job in (None, run.job.name)]


def gaps(*arguments):
    """Each listed gap as its job, its first and last due time, and its reason."""
    listed = json.loads(call("jobs", "gaps", *arguments, "--json"))
    return [
        (
            each["job"],
            *(each[key][5:16].replace("T", " ") for key in ("due_at", "last_due_at")),
            each["reason"],
        )
        for each in listed
    ]


def mails():
    return [f"{alert.subject}\n{alert.body}" for alert in Alert.objects.order_by("pk")]


def state_of(name):
    return Job.objects.get(name=name).state


def failing(*names):
    return lambda run: "failed" if run.job.name in names else "succeeded"


def going_on(run):
    return None
