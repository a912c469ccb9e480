import pytest
from django.db import IntegrityError, transaction

from scheduling import engine, operations
from scheduling.engine.core import committing, pauses
from scheduling.models import Job, Revision

EVERY_10 = '[jobs.j]\nshell = "true"\nschedule = "every 10s"\n'


def starts(stage, mode, first_takes, others_take, until):
    """Start times with free workers, counted from the first due time."""
    stage.apply(f'{EVERY_10}mode = "{mode}"')
    started, ends = [], {}
    for second in range(until + 1):
        stage.go(second + 10)
        for run in ends.pop(second, []):
            stage.end(run)
        stage.tick()
        for run in stage.start():
            ends.setdefault(second + (others_take if started else first_takes), []).append(run)
            started.append(second)
    return started


@pytest.mark.parametrize(
    ("mode", "first_takes", "others_take", "expected"),
    [
        ("single", 35, 1, [0]),
        ("asap", 35, 1, [0, 35, 36, 37, 40, 50]),
        ("next", 35, 1, [0, 40, 50]),
        ("fixed", 35, 1, [0, 10, 20, 30, 40, 50]),
        ("fixed", 55, 55, [0, 10, 20, 30, 60, 70]),
    ],
)
def test_each_mode_gives_its_start_times(quick_stage, mode, first_takes, others_take, expected):
    assert starts(quick_stage, mode, first_takes, others_take, max(50, expected[-1])) == expected
    assert quick_stage.job("j").state == ("finished" if mode == "single" else "active")


def test_due_times_behind_one_run_share_a_row_that_names_it(stage):
    stage.apply(EVERY_10)
    stage.tick(10)
    [first] = stage.start()
    stage.tick(20)
    stage.tick(30)
    stage.end(first)
    stage.tick(40)
    [second] = stage.start()
    stage.tick(50)
    skipped = [(run.covers, run.blocked_by_id) for run in stage.runs(state="skipped")]
    assert skipped == [(2, first.pk), (1, second.pk)]


@pytest.mark.parametrize(
    ("catch_up", "expected"),
    [
        ("latest", [(10, "missed", "outage", 3), (40, "queued", "", 1)]),
        ("none", [(10, "missed", "outage", 4)]),
        ("all", [(10, "queued", "", 1), *((due, "pending", "max_instances", 1) for due in (20, 30, 40))]),
    ],
)
def test_after_an_outage_catch_up_decides(stage, catch_up, expected):
    stage.apply(f'{EVERY_10}catch_up = "{catch_up}"')
    stage.tick(48)
    assert stage.history("j") == expected


def test_runs_kept_after_an_outage_start_in_order(stage):
    stage.apply(f'{EVERY_10}catch_up = "all"')
    stage.tick(48)
    assert [stage.seconds(run.due_at) for _ in range(4) for run in stage.work()] == [10, 20, 30, 40]


def test_a_few_seconds_are_no_outage(quick_stage):
    quick_stage.apply(f'{EVERY_10}catch_up = "none"')
    quick_stage.tick(13)
    assert quick_stage.history("j") == [(10, "queued", "", 1)]


def test_a_year_without_a_scheduler_is_one_row_and_a_bounded_backlog(stage):
    year = 365 * 86_400
    stage.apply('[jobs.j]\nshell = "true"\nschedule = "* * * * * *"\ncatch_up = "all"\nmax_backlog = 3')
    stage.tick(year)
    assert [state for _, state, _, _ in stage.history("j")] == ["queued", "pending", "pending", "skipped"]
    assert stage.history("j")[-1] == (4, "skipped", "max_backlog", year - 3)


def test_while_no_worker_takes_a_run_newer_due_times_replace_it(stage):
    stage.apply(EVERY_10)
    for second in (10, 20, 30, 40):
        stage.tick(second)
    assert stage.history("j") == [(10, "skipped", "replaced", 3), (40, "queued", "", 1)]
    assert [stage.seconds(run.due_at) for run in stage.work()] == [40]


def test_a_run_that_cannot_start_within_its_deadline_is_missed(stage):
    stage.apply('[jobs.j]\nshell = "true"\nschedule = "every 100s"\nstart_deadline = 20')
    stage.tick(100)
    stage.tick(121)
    stage.tick(200)
    stage.go(221)
    assert not stage.start()
    stage.tick(330)
    assert stage.history("j") == [(due, "missed", "start_deadline", 1) for due in (100, 200, 300)]


def test_a_due_time_during_a_pause_is_skipped_and_resuming_starts_nothing(stage):
    stage.apply(EVERY_10)
    operations.pause(stage.job("j"), stage.actor, "disk swap")
    stage.go(25)  # no Beat sees these two
    operations.resume(stage.job("j"), stage.actor)
    stage.tick()
    assert stage.history("j") == [(10, "skipped", "paused", 2)]
    assert stage.runs("j")[0].message == "The job was paused by ada: disk swap"
    stage.tick(30)
    assert len(stage.work()) == 1


@pytest.mark.parametrize(("mode", "state"), [("asap", "pending"), ("fixed", "skipped")])
def test_a_pause_holds_or_skips_the_waiting_runs_but_not_a_person(stage, mode, state):
    stage.apply(f'{EVERY_10}mode = "{mode}"')
    stage.tick(10)
    stage.tick(20)
    operations.pause(stage.job("j"), stage.actor)
    assert [run.state for run in stage.runs("j")] == [state, state]
    asked = operations.run_now(stage.job("j"), stage.actor)
    assert (stage.work(), asked.due_at) == ([asked], stage.time(20))
    assert not stage.work()
    operations.resume(stage.job("j"), stage.actor)
    assert [stage.seconds(run.due_at) for _ in range(2) for run in stage.work()] == (
        [10] if mode == "asap" else []
    )


def test_a_pause_ends_by_itself_in_time_for_the_due_time_at_its_end(stage):
    stage.apply(EVERY_10)
    operations.pause(stage.job("j"), stage.actor, until=stage.time(30))
    stage.tick(31)
    assert stage.history("j") == [(10, "skipped", "paused", 2), (30, "queued", "", 1)]


def test_an_edit_first_accounts_for_the_old_schedule_and_starts_nothing_itself(stage):
    stage.apply(EVERY_10)
    stage.go(11)
    stage.apply(EVERY_10.replace("10s", "7s"))
    stage.work()
    stage.tick(13)
    stage.tick(14)
    assert stage.history("j") == [(10, "succeeded", "", 1), (14, "queued", "", 1)]


def test_an_edit_on_a_host_whose_clock_lags_cannot_repeat_a_due_time(quick_stage):
    quick_stage.apply(EVERY_10)
    quick_stage.tick(10)
    quick_stage.go(8)
    quick_stage.apply(EVERY_10.replace("10s", "5s"))
    assert quick_stage.seconds(quick_stage.job("j").next_due_at) == 15


def test_the_database_refuses_a_second_run_for_a_due_time(stage):
    stage.apply(EVERY_10)
    stage.tick(10)
    [run] = stage.runs("j")
    run.pk = None
    with pytest.raises(IntegrityError), transaction.atomic():
        run.save()


def test_a_broken_job_is_stopped_and_the_others_go_on(stage):
    stage.apply("".join(EVERY_10.replace("jobs.j", f"jobs.j{number}") for number in range(5)))
    broken = Revision.objects.create(digest="x", text='{"shell": "true", "schedule": "FREQ=NEVER"}')
    Job.objects.filter(name="j2").update(revision=broken)
    stage.tick(10)
    assert sorted(run.job.name for run in stage.runs()) == ["j0", "j1", "j3", "j4"]
    assert stage.job("j2").state == "stopped"
    assert "never" in stage.job("j2").reason


def test_a_job_finishes_after_its_last_due_time(quick_stage):
    quick_stage.apply(f"{EVERY_10}end_at = 2027-03-01T00:00:20")
    for second in (10, 20):
        quick_stage.tick(second)
        assert quick_stage.job("j").state == "active"
        quick_stage.work()
    assert quick_stage.job("j").state == "finished"


def test_a_single_due_time_waits_for_a_run_that_is_still_going(quick_stage):
    quick_stage.apply(EVERY_10)
    quick_stage.tick(10)
    [earlier] = quick_stage.start()
    quick_stage.apply(f'{EVERY_10}mode = "single"')
    quick_stage.tick(20)
    quick_stage.end(earlier)
    quick_stage.tick(21)
    quick_stage.work()
    assert quick_stage.history("j") == [(10, "succeeded", "", 1), (20, "succeeded", "", 1)]


def test_a_single_job_that_failed_does_not_run_again_when_resumed(quick_stage):
    quick_stage.apply(f'{EVERY_10}mode = "single"')
    quick_stage.tick(10)
    quick_stage.work(state="failed")
    assert quick_stage.job("j").state == "stopped"
    operations.resume(quick_stage.job("j"), quick_stage.actor)
    quick_stage.tick(30)
    assert (quick_stage.job("j").state, len(quick_stage.runs("j"))) == ("active", 1)
    quick_stage.call("jobs", "skip", "j", "--due", "latest", "--reason", "no longer needed")
    assert (quick_stage.job("j").state, len(quick_stage.runs("j"))) == ("finished", 1)


def test_restarting_beat_every_five_minutes_keeps_an_hourly_grid(quick_stage, monkeypatch):
    from workers import beat
    from workers.transport import broker

    monkeypatch.setattr(beat.Scheduler, "_start", lambda self: None)  # the threads have their own tests
    quick_stage.apply('[jobs.j]\nshell = "true"\nschedule = "every 1h"')
    for restart in range(1, 24 * 12 + 1):
        quick_stage.go(restart * 300 + 17)
        beat.Scheduler(app=broker.app).tick()
        quick_stage.work()
    assert quick_stage.history("j") == [(hour * 3600, "succeeded", "", 1) for hour in range(1, 25)]


def test_a_nightly_job_runs_once_however_late_and_shows_its_lateness(quick_stage):
    quick_stage.apply('[jobs.j]\nshell = "true"\nschedule = "0 3 * * *"')
    for moment in (3 * 3600 + 2, 27 * 3600 + 1200):
        quick_stage.tick(moment)
        quick_stage.tick()
        quick_stage.work()
    assert [(run.state, run.lateness.total_seconds()) for run in quick_stage.runs("j")] == [
        ("succeeded", 2),
        ("succeeded", 1200),
    ]


def test_a_report_is_skipped_and_names_the_job_that_failed(stage):
    stage.apply("""
        [jobs.backup]
        shell = "true"
        schedule = "0 1 * * *"
        [jobs.load]
        shell = "true"
        schedule = "0 1 * * *"
        stop_on_error = false
        [jobs.report]
        shell = "true"
        schedule = "30 8 * * *"
        requires = [{ job = "backup", within = "08:30" }, { job = "load", within = "08:30" }]
    """)
    for day, load in enumerate(["succeeded", "failed"]):
        stage.tick(day * 86_400 + 3600)
        stage.work("backup")
        stage.work("load", load)
        stage.tick(day * 86_400 + 8.5 * 3600)
        stage.work("report")
    ran, skipped = stage.runs("report")
    assert (ran.state, skipped.state, skipped.reason) == ("succeeded", "skipped", "requires")
    assert "load" in skipped.message
    assert "backup" not in skipped.message


def test_a_single_job_paused_and_resumed_during_its_run_does_not_run_again(quick_stage):
    quick_stage.apply(f'{EVERY_10}mode = "single"')
    quick_stage.tick(10)
    [run] = quick_stage.start()
    operations.pause(quick_stage.job("j"), quick_stage.actor)
    operations.resume(quick_stage.job("j"), quick_stage.actor)
    quick_stage.end(run)
    quick_stage.tick(20)
    assert (quick_stage.job("j").state, len(quick_stage.runs("j"))) == ("finished", 1)


@pytest.mark.parametrize("text", ['{"shell": "true", "schedule": "FREQ=NEVER"}', '{"unknown": 1}'])
def test_a_broken_job_does_not_keep_the_pause_of_its_class_from_ending(quick_stage, text):
    quick_stage.apply(EVERY_10 + EVERY_10.replace("jobs.j", "jobs.broken"))
    operations.pause_class(quick_stage.job("j").process_class, quick_stage.actor, until=quick_stage.time(20))
    Job.objects.filter(name="broken").update(revision=Revision.objects.create(digest=text[:32], text=text))
    quick_stage.tick(21)
    assert quick_stage.history("j") == [(10, "skipped", "class_paused", 1), (20, "queued", "", 1)]
    assert quick_stage.job("broken").state == "stopped"


def test_a_pause_that_cannot_be_ended_fails_the_tick_after_the_other_jobs_are_planned(
    quick_stage, monkeypatch
):
    quick_stage.apply(EVERY_10 + EVERY_10.replace("jobs.j", "jobs.other"))
    operations.pause(quick_stage.job("j"), quick_stage.actor, until=quick_stage.time(5))
    with monkeypatch.context() as broken:
        broken.setattr(pauses, "end_pauses", lambda now: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            quick_stage.tick(11)
    assert (quick_stage.history("j"), quick_stage.history("other")) == ([], [(10, "queued", "", 1)])
    quick_stage.tick(12)
    assert quick_stage.history("j") == [(10, "queued", "", 1)]


def test_a_class_paused_anew_just_as_its_pause_ends_stays_paused(quick_stage, monkeypatch):
    def after_a_person(now):
        monkeypatch.setattr(committing, "transaction", transaction)
        operations.pause_class(process_class, quick_stage.actor, "the disk is still out")
        return transaction(now)

    quick_stage.apply(EVERY_10)
    process_class, transaction = quick_stage.job("j").process_class, engine.transaction
    operations.pause_class(process_class, quick_stage.actor, until=quick_stage.time(5))
    monkeypatch.setattr(committing, "transaction", after_a_person)
    quick_stage.tick(6)
    assert quick_stage.job("j").process_class.paused
