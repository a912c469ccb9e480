from datetime import timedelta

from django.utils import timezone

from scheduling import previews
from scheduling.engine.core import pruner
from scheduling.models import Change, Output, Revision, Run
from scheduling.operations import backfill


def record(job, times, state=lambda number: "succeeded"):
    common = {"job": job, "revision_id": job.revision_id, "trigger": "schedule"}
    runs = [
        Run(due_at=due, finished_at=due, state=state(number), **common) for number, due in enumerate(times)
    ]
    return Run.objects.bulk_create(runs)


def test_a_day_of_a_ten_second_job_is_bounded_while_failures_and_a_monthly_job_remain(stage):
    stage.apply(
        '[jobs.often]\nshell = "true"\nschedule = "every 10s"\n'
        '[jobs.monthly]\nshell = "true"\nschedule = "@monthly"'
    )
    day = [stage.time(10 * number) for number in range(1, 8641)]
    runs = record(stage.job("often"), day, lambda number: "succeeded" if number % 1000 else "failed")
    Output.objects.create(run=runs[1], head="old")
    record(stage.job("monthly"), [stage.time(0) - timedelta(days=31 * month) for month in range(13)])
    stage.go(86_400)
    assert pruner.prune(timezone.now()) == 0
    assert [run.due_at for run in stage.runs("often", state="succeeded")] == [
        due for number, due in enumerate(day) if number % 1000
    ][-1000:]
    assert (len(stage.runs("often", state="failed")), len(stage.runs("monthly"))) == (9, 13)
    assert not Output.objects.exists()


def test_a_job_sets_its_own_limits_and_always_keeps_its_latest_and_its_live_runs(stage):
    stage.apply('[jobs.j]\nshell = "true"\nkeep_for = "1h"\nkeep_failures_for = "1d"')
    stage.call("jobs", "run", "j")
    [live] = stage.start()
    record(
        stage.job("j"), map(stage.time, range(100)), lambda number: "failed" if number < 5 else "succeeded"
    )
    pruner.prune(stage.time(7200))
    assert [run.state for run in stage.runs("j")] == ["running", *["failed"] * 5, *["succeeded"] * 20]
    pruner.prune(stage.time(2 * 86_400))
    assert [run.state for run in stage.runs("j")] == ["running", *["succeeded"] * 20]
    assert stage.end(live)


def test_a_pruned_due_time_is_neither_planned_nor_backfilled_again(quick_stage):
    quick_stage.apply('[jobs.j]\nshell = "true"\nschedule = "every 10s"\nkeep_runs = 0\ncatch_up = "all"')
    quick_stage.tick(300)
    while quick_stage.work():
        pass
    pruner.prune(timezone.now())
    quick_stage.tick()
    assert [due for due, *_ in quick_stage.history("j")] == list(range(110, 301, 10))
    span = quick_stage.time(10), quick_stage.time(300)
    candidates = previews.preview(
        lambda: backfill.start(quick_stage.job("j"), *span, quick_stage.actor), None
    ).result
    assert len(candidates) == 30
    assert all(candidate.left_out for candidate in candidates)


def test_the_trail_and_unused_revisions_go_after_five_years_and_why_still_knows_the_schedule(stage):
    year = 365 * 86_400
    for title in ("ran", "unused", "present"):
        stage.apply(f'[jobs.j]\nshell = "true"\ntitle = "{title}"\nschedule = "0 3 * * *"')
        if title == "ran":
            stage.call("jobs", "run", "j")
            stage.work()
    pruner.prune_trail(stage.time(4 * year))
    assert (Change.objects.count(), Revision.objects.count()) == (4, 3)

    stage.go(6 * year)
    stage.apply('[jobs.j]\nshell = "true"\ntitle = "present"\nschedule = "0 4 * * *"')
    pruner.prune_trail(stage.time(6 * year))
    assert [change.new for change in Change.objects.all()] == [{"schedule": "0 4 * * *"}]
    assert {Revision.definition(row.pk).title for row in Revision.objects.all()} == {"ran", "present"}
    assert "then was: " in stage.call("jobs", "why", "j", "--at", "2032-06-01T04:00")
