"""The nightly batch and a watched folder, with a real Beat and real workers."""

from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.auth.models import Group, User

from scheduling.models import Incident, Maintenance, Order
from tests.rig.cluster import wait_for
from tests.workers.conftest import ENV, log

BATCH = """
[jobs.orders]
schedule = "{schedule}"
start_at = {start}
shell = 'echo "orders_file=/data/orders.csv" >> "$HOROLOG_RETURN_FILE"'

[jobs.stock]
schedule = "{schedule}"
start_at = {start}
shell = "test -e mended"

[jobs.load]
after = ["orders", "stock"]
python = "tests.workers.jobs.load"

[jobs.report]
after = ["load"]
finish_by = "{deadline:%H:%M:%S}"
shell = 'echo "$HOROLOG_PARAM_LOADED $HOROLOG_PARAM_ROWS"'
"""


@pytest.fixture(scope="module")
def running(make_cluster):
    with make_cluster("postgresql", env=ENV | {"HOROLOG_LEASE_SECONDS": "6"}) as cluster:
        cluster.start_beat()
        cluster.start_worker()
        cluster.start_worker()
        cluster.wait_ready()
        yield cluster


def test_a_failed_extract_holds_the_batch_until_it_is_run_again_and_then_thirty_days_are_filled(running):
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
    start = (due - timedelta(days=30)).isoformat()
    running.apply(BATCH.format(schedule="FREQ=DAILY", start=start, deadline=due + timedelta(seconds=2)))
    wait_for(
        lambda: Incident.objects.filter(kind="stopped").exists() and running.runs("orders", state="succeeded")
    )
    wait_for(Incident.objects.open().filter(kind="late", job__name="report").exists)
    assert {run.job.name for run in running.runs(started_at__isnull=False)} == {"orders", "stock"}

    (running.folder / "mended").touch()
    running.call("jobs", "resume", "stock")
    running.call("jobs", "run", "stock")
    [report] = wait_for(lambda: running.runs("report", state="succeeded"))
    assert (report.due_at, log(report)) == (due, "/data/orders.csv 7\n")
    assert not Incident.objects.open().filter(job__isnull=False).exists()

    for name in ("orders", "stock"):
        running.call("jobs", "backfill", name, "--from", start, "--to", due.isoformat(), "--downstream")
    wait_for(lambda: not running.runs(finished_at=None), every=0.2)
    done = {(run.job.name, run.due_at): run for run in running.runs(state="succeeded")}
    assert len(done) == len(running.runs(state="succeeded")) == 4 * 31
    for (name, day), run in done.items():
        for before in run.definition.after_names:
            assert done[before, day].finished_at <= run.started_at, name


def test_a_missing_folder_is_an_incident_until_it_is_there_and_its_file_is_read_once(running):
    folder = running.folder / "in"
    running.apply(f"""
        jobs.read = {{ shell = 'cat "$HOROLOG_PARAM_FILE"', order = true }}
        chains.feed = {{ steps = [{{ job = "read" }}], watch = {{ folder = "{folder}", settle = 0.2 }} }}
    """)
    incident = wait_for(Incident.objects.filter(kind="folder").first)
    assert f"the folder {folder} cannot be read: No such file or directory." in incident.message
    folder.mkdir()
    (folder / "a b; $(c).csv").write_text("the content")
    [run] = wait_for(lambda: running.runs("read", state="succeeded"))
    wait_for(lambda: not Incident.objects.open().filter(kind="folder").exists())
    assert (log(run), Order.objects.count()) == ("the content", 1)


CLOSE = """
[jobs.partner]
schedule = "FREQ=DAILY"
start_at = {start}
shell = 'test -s "sales-$HOROLOG_DUE_DATE.csv"'
poll = "1s"

[jobs.ledger]
after = ["partner"]
shell = 'test -e "broken-$HOROLOG_DUE_DATE" && exit 1; exit 24'
ok_exit_codes = [24]
stop_on_error = false

[jobs.close]
schedule = "FREQ=DAILY; INTERVAL=3"
start_at = {start}
after = ["ledger"]
shell = 'echo "$HOROLOG_PREVIOUS_DUE_AT"'

[jobs.pay]
after = ["close"]
approvers = ["finance"]
shell = "exit 3"

[jobs.tidy]
after = [{{ job = "pay", needs = "end" }}]
shell = 'echo "$HOROLOG_FAILED_INPUTS"'
"""


def test_a_close_waits_for_a_late_file_a_mended_day_and_an_approval_and_is_tidied_up(running):
    User.objects.create_user("fiona").groups.add(Group.objects.create(name="finance"))
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
    start, broken, yesterday = (due - timedelta(days) for days in (3, 2, 1))
    for name in (f"sales-{broken:%F}.csv", f"sales-{yesterday:%F}.csv", f"broken-{broken:%F}"):
        (running.folder / name).write_text("1")
    running.apply(CLOSE.format(start=start.isoformat()))
    for name in ("partner", "ledger"):
        running.call("jobs", "backfill", name, "--from", broken.isoformat(), "--to", yesterday.isoformat())

    wait_for(lambda: running.runs("partner", due_at=due, tries__gte=2))
    (running.folder / f"sales-{due:%F}.csv").write_text("1")
    wait_for(lambda: running.runs("ledger", due_at=due, state="succeeded", exit_code=24))
    assert [run.reason for run in running.runs("close")] == ["after"]
    (running.folder / f"broken-{broken:%F}").unlink()
    running.call("jobs", "run", "ledger", "--due", broken.isoformat())
    [pay] = wait_for(lambda: running.runs("pay", reason="approval"))
    assert datetime.fromisoformat(log(running.runs("close")[0]).strip()) == start
    running.call("runs", "approve", str(pay.pk))

    [tidy] = wait_for(lambda: running.runs("tidy", state="succeeded"))
    assert (log(tidy), len(running.runs("partner", due_at=due))) == ("pay\n", 1)
    assert not Maintenance.objects.exists()
