import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from scheduling import operations, orders, registry
from scheduling.engine.core import timers

DAEMON = '[jobs.j]\nshell = "serve"\nmin_tasks = 2\nmax_instances = 3\nstop_on_error = false\n'


def test_tasks_start_on_saving_and_one_that_has_lived_is_replaced(stage):
    stage.apply(DAEMON)
    stage.tick()
    first, _ = stage.start()
    stage.end(first, "failed")
    assert len(stage.start()) == 1


def test_a_task_that_exits_at_once_is_replaced_only_at_a_resume_or_a_schedulers_start(stage):
    stage.apply(DAEMON)
    stage.tick()
    stage.work(did_work=False)
    stage.tick(3600)
    assert not stage.start()
    timers.check_min_tasks(timezone.now())
    stage.tick()
    assert len(stage.work(did_work=False)) == 2
    operations.pause(stage.job("j"), stage.actor)
    operations.resume(stage.job("j"), stage.actor)
    stage.tick()
    assert len(stage.start()) == 2


def test_tasks_start_when_a_window_opens(quick_stage):
    quick_stage.apply(f'{DAEMON}windows = {{ begin = "08:00", end = "09:00" }}')
    for day in (0, 1):
        quick_stage.tick(day * 86_400 + 7 * 3600)
        assert not quick_stage.start()
        quick_stage.tick(day * 86_400 + 8 * 3600)
        assert len(quick_stage.work(did_work=False)) == 2


def test_with_orders_waiting_a_task_that_cannot_start_is_tried_ever_more_slowly(quick_stage):
    quick_stage.apply("""
        [jobs.j]
        shell = "true"
        order = true
        min_tasks = 1
        stop_on_error = false
        [chains.line]
        steps = [{ job = "j" }]
    """)
    attempts = []
    for second in range(1, 65):
        if second % 10 == 1:
            orders.add("line")
        quick_stage.tick(second)
        attempts += [second for _ in quick_stage.work(state="failed", did_work=False)]
    assert attempts == [1, 3, 7, 15, 31, 63]


STEP = '[jobs.j]\nshell = "true"\norder = true\n'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('[jobs.j]\nshell = "true"\nschedule = "every 10s"', STEP),
        ('[jobs.j]\nshell = "true"\nschedule = "every 10s"', f"{STEP}min_tasks = 1"),
        (f"{STEP}min_tasks = 1", STEP),
        (f"{STEP}min_tasks = 1", '[jobs.j]\nshell = "true"'),
        ('[jobs.j]\nshell = "true"\nmin_tasks = 1', '[jobs.j]\nshell = "true"'),
    ],
)
def test_a_waiting_run_that_the_new_definition_has_no_use_for_is_skipped(quick_stage, before, after):
    quick_stage.apply(before)
    quick_stage.tick(10)
    quick_stage.apply(after)
    assert [(run.state, run.reason) for run in quick_stage.runs()] == [("skipped", "redefined")]


def test_waiting_orders_go_on_when_the_jobs_class_has_become_a_function(quick_stage, monkeypatch):
    text = '[jobs.j]\npython = "work"\norder = true\n[chains.line]\nsteps = [{ job = "j" }]'
    monkeypatch.setitem(registry.registered, "work", type("Work", (), {}))
    quick_stage.apply(text)
    orders.add("line")
    monkeypatch.setitem(registry.registered, "work", lambda context: None)
    quick_stage.apply(text)
    quick_stage.tick(10)
    assert [run.step for run in quick_stage.work()] == ["j"]


def test_a_task_that_a_shutdown_interrupts_as_it_starts_is_replaced(quick_stage):
    quick_stage.apply(DAEMON)
    quick_stage.tick()
    quick_stage.work(state="interrupted", did_work=False)
    assert len(quick_stage.start()) == 2


def test_tasks_whose_owner_may_not_run_them_are_not_tried_every_second(quick_stage):
    owner = User.objects.create(username="ada")
    quick_stage.apply(
        f'{STEP}min_tasks = 1\nowner = "ada"\n[chains.line]\nowner = "ada"\nsteps = [{{ job = "j" }}]'
    )
    quick_stage.tick()
    orders.add("ada/line")
    User.objects.update(is_active=False)
    for second in range(1, 10):
        quick_stage.tick(second)
        quick_stage.start()
    assert len(quick_stage.runs(reason="grant")) == 1
    owner.save()
    quick_stage.tick(301)
    assert len(quick_stage.start()) == 1
