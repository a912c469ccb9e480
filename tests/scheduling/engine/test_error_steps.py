"""Where an order goes after a failure, how it ends then, and where it goes on."""

import pytest
from django.core.management import CommandError

from scheduling import orders
from scheduling.models import Chain, Gap, Incident, Order
from tests.scheduling.engine.test_orders import where

JOBS = "".join(f'jobs.{name} = {{ shell = "true", order = true }}\n' for name in ("a", "b", "c", "undo"))
THREE = '{ job = "a", error = "undo" }, { job = "b", error = "undo" }, { job = "c", error = "undo", %s }, '
UNDO_ON_ERROR = THREE % 'next = "end"' + '{ name = "end" }, { job = "undo" }'
UNDO_ALWAYS = THREE % 'next = "undo"' + '{ job = "undo" }'
UNDO_THEN_END = THREE % 'next = "end"' + '{ job = "undo", next = "end" }, { name = "end" }'


def chain(steps):
    return f"{JOBS}chains.line.steps = [{steps}]\n"


def play(stage, failing=""):
    """Run steps until none is queued, and return their names. Those that are named fail."""
    ran = []
    while started := stage.start():
        for run in started:
            stage.end(run, "failed" if run.step in failing.split() else "succeeded")
            ran.append(run.step)
    return " ".join(ran)


def store_as_earlier_release(stage, steps):
    stage.apply(chain(UNDO_ALWAYS))
    Chain.objects.update(keys={"version": 1, "steps": steps})


@pytest.mark.parametrize(
    ("steps", "unclear"),
    [
        ('{ job = "a", error = "undo" }, { job = "undo" }', "a"),
        ('{ job = "a", error = "undo" }, { job = "b" }, { job = "undo" }', "b"),
        ('{ job = "a", error = "undo", next = "b" }, { job = "undo" }, { job = "b" }', "undo"),
        ('{ job = "a", error = "undo", next = "end" }, { job = "undo" }, { name = "end" }', "undo"),
    ],
)
def test_a_chain_must_say_where_success_leads_next_to_an_error_step(quick_stage, steps, unclear):
    with pytest.raises(CommandError, match=f"next: say where the success of '{unclear}' leads"):
        quick_stage.apply(chain(steps))


def test_a_stored_chain_keeps_its_way_and_its_export_applies(quick_stage):
    store_as_earlier_release(quick_stage, [{"job": "a", "error": "undo"}, {"job": "undo"}])
    orders.add("line", "1")
    assert (play(quick_stage), where()) == ("a undo", ("done", "undo"))
    assert "0 changed" in quick_stage.apply(quick_stage.call("jobs", "export"))


@pytest.mark.parametrize("steps", [UNDO_ON_ERROR, UNDO_ALWAYS, UNDO_THEN_END])
@pytest.mark.parametrize(("failing", "ran", "rest"), [("b", "a b undo", "b c"), ("c", "a b c undo", "c")])
def test_an_order_fails_through_its_error_step_and_resumes_at_the_failed_step(
    quick_stage, steps, failing, ran, rest
):
    quick_stage.apply(chain(steps))
    order = orders.add("line", "1")
    assert (play(quick_stage, failing), where()[0]) == (ran, "failed")
    assert f"at {failing} ended as failed" in Incident.objects.open().get(kind="order_failed").message
    preview = quick_stage.call("orders", "resume", "line", "1", "--dry-run")
    assert (f"{failing} starts" in preview, "dropped" in preview) == (True, False)
    orders.resume(order)
    assert (play(quick_stage).removesuffix(" undo"), where()[0]) == (rest, "done")
    assert (Incident.objects.open().count(), Gap.objects.open().count()) == (0, 0)


@pytest.mark.parametrize(
    ("steps", "ran"),
    [
        ('{ job = "a", error = "b", next = "b" }, { job = "b" }, { job = "c" }', "a b c"),
        ('{ job = "a", error = "b", next = "c" }, { job = "b", next = "c" }, { job = "c" }', "a b c"),
    ],
)
def test_an_error_step_that_leaves_no_step_out_makes_the_failure_good(quick_stage, steps, ran):
    quick_stage.apply(chain(steps))
    orders.add("line", "1")
    assert (play(quick_stage, "a"), where()) == (ran, ("done", "c"))


def test_an_error_step_that_failed_is_resumed_before_the_step_that_led_to_it(quick_stage):
    quick_stage.apply(chain(UNDO_ON_ERROR.replace('{ job = "undo" }', '{ job = "undo", error = "end" }')))
    order = orders.add("line", "1")
    assert play(quick_stage, "b undo") == "a b undo"
    for ran, state in (("undo", "failed"), ("b c", "done")):
        orders.resume(order)
        assert (play(quick_stage), where()[0]) == (ran, state)


def test_a_recurring_order_does_not_carry_a_failure_into_its_next_round(quick_stage):
    quick_stage.apply(chain(UNDO_ALWAYS) + 'orders.line.1.schedule = "every 10s"')
    for second, failing, incidents in ((10, "b", 1), (20, "", 0)):
        quick_stage.tick(second)
        play(quick_stage, failing)
        assert Incident.objects.open().filter(kind="order_failed").count() == incidents


@pytest.mark.parametrize(("keys", "rounds"), [("", 10), (", max_rounds = 2", 2)])
def test_an_error_arrow_that_leads_back_is_followed_only_so_often(quick_stage, keys, rounds):
    quick_stage.apply(chain(f'{{ job = "a" }}, {{ job = "b", error = "a"{keys} }}'))
    order = orders.add("line", "1")
    assert (play(quick_stage, "b").split(), where()) == (["a", "b"] * rounds, ("suspended", "b"))
    assert "max_rounds" in Incident.objects.open().get(kind="suspended").message
    orders.resume(order)
    quick_stage.work(state="failed")
    assert (play(quick_stage), where()) == ("a b", ("done", "b"))


def test_a_stored_chain_that_polls_with_a_delay_goes_on_polling(quick_stage):
    store_as_earlier_release(quick_stage, [{"job": "a", "error": "a", "delay": 1}])
    orders.add("line", "1")
    for second in range(2, 24, 2):
        quick_stage.tick(second)
        assert play(quick_stage, "a") == "a"
    assert where() == ("waiting", "a")


@pytest.mark.parametrize("suspended_during", ["the delay", "the step before"])
def test_a_delay_outlasts_suspending_and_resuming(quick_stage, suspended_during):
    quick_stage.apply(chain('{ job = "a" }, { job = "b", delay = 60 }'))
    order = orders.add("line", "1")
    [run] = quick_stage.start()
    steps = [lambda: quick_stage.end(run), lambda: orders.suspend(order)]
    for step in steps if suspended_during == "the delay" else reversed(steps):
        step()
    quick_stage.tick(30)
    orders.resume(order)
    quick_stage.tick(59)
    assert play(quick_stage) == ""
    quick_stage.tick(61)
    assert (play(quick_stage), Order.objects.get().state) == ("b", "done")
