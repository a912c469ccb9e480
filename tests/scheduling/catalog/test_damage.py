"""A stored definition that cannot be read harms only its own job, and its file mends it."""

import json
import tomllib

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError

from scheduling import orders
from scheduling.engine.core import pruner
from scheduling.models import Calendar, Chain, Change, Job, Order, Revision, Run, revision
from tests.scheduling.admin.support import Visitor, addresses, furnish, shared_rows, url
from tests.scheduling.api.support import Caller, endpoints

GOOD = '[jobs.good]\nshell = "true"\nschedule = "every 10s"\n'
BAD = '[jobs.bad]\nshell = "echo bad"\nschedule = "every 10s"\n'
DAMAGE = ['{"shell": "tr', "[]", "", '{"shell": 5, "timezone": "Mars"}', '{"version": 99, "shell": "true"}']


def damage(name, text=DAMAGE[0]):
    """As a process that starts afterwards finds it."""
    Revision.objects.filter(pk=Job.objects.get(name=name).revision_id).update(text=text)
    revision._cache.clear()


def listed(stage):
    return {job["name"]: job for job in json.loads(stage.call("jobs", "list", "--all", "--json"))}


@pytest.mark.parametrize("text", DAMAGE)
def test_the_commands_answer_and_mark_the_job(quick_stage, text):
    quick_stage.apply(GOOD + BAD)
    quick_stage.tick(10)
    damage("bad", text)
    jobs = listed(quick_stage)
    assert (jobs["bad"]["unreadable"], jobs["good"]["unreadable"]) == (True, False)
    assert "Apply its file again" in jobs["bad"]["reason"]
    assert "cannot be read" in quick_stage.call("jobs", "list")
    assert "cannot be read" in quick_stage.call("jobs", "why", "bad")
    assert len(json.loads(quick_stage.call("runs", "list", "--json"))) == 2
    export = quick_stage.call("jobs", "export")
    assert list(tomllib.loads(export)["jobs"]) == ["good"]
    assert "# The job bad is not exported" in export
    with pytest.raises(CommandError, match="cannot be read"):
        quick_stage.call("jobs", "run", "bad")


def test_other_jobs_go_on_and_the_file_brings_it_back_with_every_due_time_recorded(stage):
    stage.apply(GOOD + BAD)
    stage.tick(10)
    damage("bad")
    for second in (10, 20, 30):
        stage.tick(second)
        stage.work()
    assert [state for _, state, _, _ in stage.history("good")] == ["succeeded"] * 3
    assert (stage.job("bad").state, stage.history("bad")) == ("stopped", [(10, "pending", "stopped", 1)])

    stage.go(35)
    assert "1 changed" in stage.apply(GOOD + BAD)
    stage.work()
    stage.tick(40)
    stage.work()
    assert stage.history("bad") == [
        (10, "succeeded", "", 1),
        (20, "skipped", "stopped", 2),
        (40, "succeeded", "", 1),
    ]
    assert not listed(stage)["bad"]["unreadable"]
    assert "2 unchanged" in stage.apply(GOOD + BAD)


@pytest.mark.parametrize("trail", ["kept", "pruned"])
def test_mending_days_later_does_not_move_the_due_times(quick_stage, trail):
    text = '[jobs.bad]\nshell = "true"\nschedule = "FREQ=WEEKLY"'
    quick_stage.apply(text)
    due = quick_stage.job("bad").next_due_at
    damage("bad")
    if trail == "pruned":
        Change.objects.all().delete()
    quick_stage.go(3 * 86_400)
    quick_stage.apply(text)
    assert quick_stage.job("bad").next_due_at == due


def test_mending_starts_neither_a_paused_job_nor_a_single_one_that_has_run(quick_stage):
    text = BAD + GOOD + 'mode = "single"'
    quick_stage.apply(text)
    quick_stage.call("jobs", "pause", "bad")
    quick_stage.tick(10)
    quick_stage.work()
    damage("bad")
    damage("good")
    quick_stage.tick(20)
    quick_stage.apply(text)
    quick_stage.tick(30)
    assert (quick_stage.job("bad").state, quick_stage.job("good").state) == ("paused", "finished")
    assert sum(run.covers for run in quick_stage.runs("bad", state="skipped")) == 3
    assert len(quick_stage.runs("good")) == 1


def test_it_can_be_pruned_from_its_file_and_its_class_paused(quick_stage):
    quick_stage.apply(GOOD + BAD)
    damage("bad")
    quick_stage.go(15)
    quick_stage.call("classes", "pause", "default")
    quick_stage.call("classes", "resume", "default")
    assert "1 retired" in quick_stage.apply(GOOD, "--prune")


def test_a_run_that_was_going_still_ends_and_no_run_is_pruned_on_a_guess(quick_stage, monkeypatch):
    monkeypatch.setattr(pruner, "ALWAYS_KEPT", 0)
    quick_stage.apply(BAD + 'keep_for = "400d"')
    quick_stage.tick(10)
    [run] = quick_stage.start()
    damage("bad")
    assert quick_stage.end(run)
    pruner.prune(quick_stage.time(100 * 86_400))
    assert quick_stage.history("bad") == [(10, "succeeded", "", 1)]


def test_a_damaged_calendar_stops_only_the_jobs_that_use_it(quick_stage):
    text = f"""{GOOD}
        [calendars]
        closed.dates = [2027-12-24]
        other.dates = [2027-12-25]
        [jobs]
        bad = {{ shell = "true", schedule = "FREQ=MINUTELY; EXCLUDE=closed" }}
        fine = {{ shell = "true", schedule = "FREQ=MINUTELY; EXCLUDE=other" }}
    """
    quick_stage.apply(text)
    Calendar.objects.filter(name="closed").update(keys={"dates": 5})
    quick_stage.tick(60)
    assert {run.job.name for run in quick_stage.work()} == {"good", "fine"}
    assert "The calendar closed is not exported" in quick_stage.call("jobs", "export")
    quick_stage.go(70)
    quick_stage.apply(text)
    quick_stage.tick(120)
    assert quick_stage.history("bad") == [(60, "skipped", "stopped", 1), (120, "queued", "", 1)]


def test_an_order_in_a_damaged_chain_is_suspended_until_the_file_mends_that(quick_stage):
    text = '[jobs.step]\nshell = "true"\norder = true\n[chains.line]\nsteps = [{ job = "step" }]'
    quick_stage.apply(text)
    order = orders.add("line", "one")
    Chain.objects.update(keys=[])
    quick_stage.work()
    assert Order.objects.get().state == "suspended"
    assert "cannot be read" in quick_stage.call("orders", "list", "--json")
    quick_stage.apply(text)
    orders.resume(order)
    quick_stage.work()
    assert Order.objects.get().state == "done"


@pytest.fixture
def damaged(db):
    """A superuser's visit to one of everything, with every stored definition damaged."""
    root = Visitor(User.objects.create_superuser("root"))
    rows = [*furnish(root.user, "thing"), *shared_rows()]
    Revision.objects.update(text="{")
    revision._cache.clear()
    for model in (Chain, Order, Calendar):
        model.objects.update(keys={"unknown": 1})
    return root, rows


def test_every_page_answers_and_marks_the_job(damaged):
    root, rows = damaged
    assert [address for address in addresses(rows) if root.get(address).status_code >= 500] == []
    job = Job.objects.filter(listed=True).first()
    assert "is-unreadable" in root.read(url("job_changelist"))
    for page in (url("job_change", job), url("job_why", job), url("run_change", Run.objects.first())):
        assert "cannot be read" in root.read(page)


def test_the_form_mends_it_too(damaged):
    root, _ = damaged
    job = Job.objects.filter(chains=None).first()
    root.submit(url("job_edit", job), kind="shell", shell="true")
    assert Job.objects.get(pk=job.pk).definition.shell == "true"


def test_every_endpoint_answers_and_marks_the_job(damaged):
    caller, run, order = Caller.of(damaged[0].user), Run.objects.first(), Order.objects.first()
    assert all(job["unreadable"] for job in caller("GET", "jobs")["items"])
    assert "horolog_job_unreadable{" in caller.send("GET", "/metrics").text
    for method, path, _ in endpoints():
        names = {
            "name": run.job.name,
            "chain": order.chain.name,
            "id": order.name if "orders" in path else run.pk,
        }
        assert caller.send(method, path.format(**names), {}).status_code < 500, path
