"""An installation with jobs of every sort, its history, and users who see different shares of it.

A tenth of the jobs are due each minute or more often. In each part some jobs are in batches, under a cap or
a lock, or have windows or a deadline.
"""

from datetime import timedelta
from itertools import takewhile
from typing import Any

import tomli_w
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import DurationField, ExpressionWrapper, F, OuterRef, Subquery
from django.utils import timezone

from benchmarks import history
from benchmarks.bench import expect, settle
from scheduling import nodes
from scheduling.models import Grant, Job, Node, ProcessClass, Revision, Run, RunState
from scheduling.timetables import Timetables
from tests.rig.cluster import Cluster
from tests.scheduling.admin.support import staff

DAYS, RUNS_PER_JOB = 14, 200
ZONES = ("UTC", "Europe/Berlin", "America/New_York")
CLASSES = {"reports": {"max_processes": 2}, "feeds": {"max_processes": 2}}
LOCKS = ("ledger", "cache")
#: Of the jobs, the owner has 69%, a colleague 30% that are shared with the member, and the guest 1%.
USERS = ("admin", "owner", "member", "guest")


def furnish(cluster: Cluster, count: int) -> None:
    User.objects.create_superuser("admin")
    team, everyone = Group.objects.create(name="team"), Group.objects.create(name="everyone")
    everyone.user_set.set(staff(name) for name in (*USERS[1:], "colleague"))
    team.user_set.set(User.objects.filter(username__in=["member", "colleague"]))
    for kind, names in (("class", CLASSES), ("lock", LOCKS)):
        Grant.objects.bulk_create(Grant(group=everyone, kind=kind, name=name) for name in names)
    frequent = count // 10
    jobs = {f"poll-{number}": _frequent(number) | _shared(number) for number in range(frequent)}
    jobs |= {f"job-{number}": _rare(number) | _shared(number // 5) for number in range(count - frequent)}
    start = (timezone.now() - timedelta(days=DAYS + 1)).date()
    for keys in jobs.values():
        keys |= {"python": "nothing"} | ({"start_at": start} if "schedule" in keys else {})
    cluster.apply(tomli_w.dumps({"classes": CLASSES, "locks": {name: {} for name in LOCKS}, "jobs": jobs}))
    with transaction.atomic():
        _add_history(count * RUNS_PER_JOB)
    settle()


def stand_in_for_processes(concurrency: int) -> None:
    """Report a Beat and a worker, and move the due times on. Real ones would add runs and take CPU time."""
    now, timetables = timezone.now(), Timetables()
    with transaction.atomic():
        for job in Revision.preloading(Job.objects.filter(next_due_at__lte=now)):
            timetable = timetables.of(job.definition)
            cursor = {"last_due_at": timetable.latest(now), "next_due_at": timetable.next_after(now)}
            Job.objects.filter(pk=job.pk).update(accounted_until=now, **cursor)
    queues = list(ProcessClass.objects.values_list("queue", flat=True))
    nodes.report(Node.Role.BEAT, "beat@bench", [], 0)
    nodes.report(Node.Role.WORKER, "worker@bench", queues, concurrency)


def _frequent(number: int) -> dict[str, Any]:
    schedule = {0: "every 10s", 5: "every 30s", 10: "every 30s", 15: "every 30s"}.get(
        number % 20, "* * * * *"
    )
    keys: dict[str, Any] = {"title": schedule, "schedule": schedule}
    if number % 10 == 3:
        keys["windows"] = [{"begin": "06:00", "end": "22:00"}]
    if number % 20 == 4:
        keys["finish_by"] = "07:00"
    if number % 50 == 6:
        keys["process_class"] = "feeds"
    if number % 50 == 7:
        keys["locks"] = ["cache"]
    if number % 100 == 9:
        keys = {"title": schedule, "after": [f"poll-{number - 1}"]}
    return keys


def _rare(number: int) -> dict[str, Any]:
    """Five in a row have one schedule. In every other five, the last two come after those before them."""
    kind = number // 5 % 90
    hours = "*" if kind % 9 == 0 else f"{kind % 3 + 3}-23/6" if kind % 9 < 4 else str(3 + kind % 21)
    keys: dict[str, Any] = {
        "schedule": f"{kind * 7 % 60} {hours} * * *",
        "timezone": ZONES[kind % len(ZONES)],
    }
    if kind % 2 and number % 5 >= 3:
        keys = {"after": [f"job-{number - 1}", f"job-{number - 2}"], "finish_by": "07:00"}
    if number % 10 == 0:
        keys["process_class"] = "reports"
    if number % 20 == 1:
        keys["locks"] = ["ledger"]
    if number % 20 == 2:
        keys["windows"] = [{"begin": "03:00", "end": "24:00"}]
    return keys | {"title": f"Schedule {kind}"}


def _shared(number: int) -> dict[str, Any]:
    if number % 100 == 42:
        return {"owner": "guest"}
    return {"owner": "colleague", "groups": ["team"]} if number % 10 < 3 else {"owner": "owner"}


def _add_history(runs: int) -> None:
    """Two weeks of the rare jobs, and as much of the frequent ones' recent past as makes up the number."""
    now, timetables = timezone.now(), Timetables()
    Job.objects.update(
        created_at=now - timedelta(days=DAYS), last_outcome=RunState.SUCCEEDED, last_success_at=now
    )
    by_title: dict[str, list[Job]] = {}
    for job in Job.objects.all():
        by_title.setdefault(job.title, []).append(job)
    due_times = []
    for title, jobs in by_title.items():
        reach = timedelta(days=DAYS if title.startswith("Schedule") else 2)
        times = takewhile(
            (now - timedelta(minutes=1)).__gt__, timetables.of(jobs[0].definition).after(now - reach)
        )
        due_times += [(title.startswith("Schedule"), due.astimezone(now.tzinfo), title) for due in times]
    records, left = [], runs
    for _, due, title in sorted(due_times, reverse=True):
        if left > 0:
            records.append((title, due, None, 1))
            left -= len(by_title[title])
    history.add_due_times(sorted(records, key=lambda record: record[:2]))
    expect("whether there are enough runs", Run.objects.count() >= runs, True)
    succeeded = Run.objects.filter(job=OuterRef("pk"), state=RunState.SUCCEEDED).order_by("-due_at")
    Job.objects.update(succeeded_until=Subquery(succeeded.values("due_at")[:1]))
    # A frequent job takes up to half a second, and another up to a minute.
    for prefix, unit in (("poll", timedelta(milliseconds=4)), ("job", timedelta(milliseconds=500))):
        length = ExpressionWrapper((F("job") * 37 % 100 + F("pk") % 17 + 1) * unit, DurationField())
        Run.objects.filter(job__name__startswith=prefix).update(finished_at=F("due_at") + length)
