"""Batches, hosts, maintenance and the forecast, through the API and the admin."""

import pytest
from django.contrib.auth.models import User

from scheduling.models import Change, Drain, Job, Maintenance, Node, Run
from tests.scheduling.admin.support import Visitor, url, values_in
from tests.scheduling.api.support import Caller
from tests.scheduling.support import job, pass_hours, report_nodes, user


@pytest.fixture
def ada(clock):
    return Caller.of(User.objects.create_superuser("ada"))


@pytest.fixture
def extract(clock):
    first = job("extract", schedule="0 1 * * *", start_at="2027-01-01")
    job("load", after=["extract"])
    return Job.objects.get(pk=first.pk)


def runs():
    return sorted((run.job.name, run.due_at.day) for run in Run.objects.all())


def test_the_api_shows_what_comes_downstream_before_it_runs_it(ada, extract):
    shown = ada("POST", "jobs/extract/run", {"downstream": True, "dry_run": True})
    assert ([each["job"] for each in shown], runs()) == (["extract", "load"], [])
    ada("POST", "jobs/extract/backfill", {"from": "2027-02-01", "to": "2027-02-02", "downstream": True})
    assert runs() == [("extract", 1), ("extract", 2), ("load", 1), ("load", 2)]


def test_so_does_the_admin(ada, extract):
    visitor, address = Visitor(ada.user), url("job_downstream", extract)
    assert ("2 of 2 due times would run" in visitor.read(address), runs()) == (True, [])
    visitor.submit(address)
    assert runs() == [("extract", 28), ("load", 28)]


def test_a_host_is_drained_by_the_api_and_resumed_in_the_admin(ada):
    report_nodes()
    ada("POST", "hosts/worker@alpha/drain", status=204)
    assert [each["drained_by"] for each in ada("GET", "hosts")] == [None, "ada"]
    Caller.of(user("bob", ["view_node"]))("POST", "hosts/worker@alpha/resume", status=403)
    Visitor(ada.user).submit(url("node_resume", Node.objects.get(role="worker")))
    assert not Drain.objects.exists()
    assert list(Change.objects.filter(section="host").order_by("pk").values_list("via", flat=True)) == [
        "api",
        "admin",
    ]


def test_maintenance_has_a_banner_shows_what_catches_up_and_is_not_ended_from_a_stale_page(
    ada, extract, clock
):
    visitor, address = Visitor(ada.user), url("maintenance_changelist")
    visitor.submit(address, reason="new disks")
    pass_hours(clock, 1)
    assert "new disks" in visitor.read(url("run_changelist"))
    assert [each["job"] for each in ada("GET", "maintenance")["catching_up"]] == ["extract", "load"]
    stale = values_in(visitor.read(address))

    assert ada("POST", "maintenance/end")["on"] is False
    clock.shift(1)
    ada("POST", "maintenance/begin", {"reason": "another"})

    assert "has changed since you saw it" in visitor.post(address, stale, follow=True).text
    assert Maintenance.objects.filter(ends_at=None).exists()


def test_the_forecast(ada, extract):
    assert [each["job"] for each in ada("GET", "forecast")["runs"]] == ["extract", "load"]
    by_job = ada("GET", "forecast/jobs")["jobs"]
    assert [(each["job"], each["runs"]) for each in by_job] == [("extract", 1), ("load", 1)]
