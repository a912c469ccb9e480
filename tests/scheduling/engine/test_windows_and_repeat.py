from datetime import UTC, datetime, timedelta

import pytest


def test_due_times_outside_a_window_across_midnight_are_skipped(quick_stage):
    quick_stage.apply("""
        [jobs.j]
        shell = "true"
        schedule = "0 * * * *"
        timezone = "+02:00"
        windows = { days = "mon", begin = "22:00", end = "01:00" }
    """)
    for hour in range(1, 25):  # from 03:00 on Monday, local time
        quick_stage.tick(hour * 3600)
        quick_stage.work()
    assert [(due / 3600, state, covers) for due, state, _, covers in quick_stage.history("j")] == [
        (1, "skipped", 19),
        *((hour, "succeeded", 1) for hour in (20, 21, 22)),
        (23, "skipped", 2),
    ]


def test_repeat_counts_from_the_end_of_a_run_and_keeps_to_its_window(stage):
    stage.apply('[jobs.j]\nshell = "true"\nrepeat = "20m"\nwindows = { begin = "08:00", end = "09:00" }')
    stage.tick(7 * 3600)
    started = []
    for _ in range(4):
        stage.tick(stage.job("j").wake_at)
        [run] = stage.start()
        started.append(f"{run.started_at:%d %H:%M}")
        stage.go(run.started_at + timedelta(minutes=5))
        stage.end(run)
    assert started == ["01 08:00", "01 08:25", "01 08:50", "02 08:00"]


def test_a_weekly_window_whose_hour_is_skipped_in_spring_stays_shut_until_the_week_after(quick_stage):
    quick_stage.go(datetime(2027, 3, 22, 12, tzinfo=UTC))
    quick_stage.apply("""
        [jobs.j]
        shell = "true"
        repeat = "1m"
        timezone = "Europe/Berlin"
        windows = { days = "sun", begin = "02:00", end = "03:00" }
    """)
    quick_stage.tick(quick_stage.job("j").wake_at)
    assert [run.started_at for run in quick_stage.start()] == [datetime(2027, 4, 4, tzinfo=UTC)]


@pytest.mark.parametrize("schedule", ["", 'schedule = "every 10s"\nmode = "asap"'])
def test_repeat_ends_at_end_at(quick_stage, schedule):
    quick_stage.apply(f'[jobs.j]\nshell = "true"\nrepeat = 10\nend_at = 2027-03-01T00:00:25\n{schedule}')
    for second in range(11, 60, 10):
        quick_stage.tick(second)
        quick_stage.work()
    assert [quick_stage.seconds(run.started_at) for run in quick_stage.runs()] == [11, 21]
    assert quick_stage.job("j").state == "finished"


def test_a_run_that_missed_its_window_is_replaced_by_the_next_due_time(stage):
    stage.apply(
        '[jobs.j]\nshell = "true"\nschedule = "0 1 * * *"\nwindows = { begin = "01:00", end = "02:00" }'
    )
    stage.tick(3 * 3600)
    stage.tick(25 * 3600)
    assert stage.history("j") == [(3600, "skipped", "replaced", 1), (25 * 3600, "queued", "", 1)]


def test_repeat_waits_for_start_at_also_when_an_edit_moves_that(quick_stage):
    for start in ("00:01", "00:02"):
        quick_stage.apply(f'[jobs.j]\nshell = "true"\nrepeat = 10\nstart_at = 2027-03-01T{start}:00')
    for second in (11, 60, 120):
        quick_stage.tick(second)
        quick_stage.work()
    assert [quick_stage.seconds(run.started_at) for run in quick_stage.runs()] == [120]
