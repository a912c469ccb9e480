"""What `ok_exit_codes` and `skip_exit_codes` make of a real shell's exit status."""

import pytest

from scheduling import operations, orders, testing
from scheduling.models import Gap, Job, Run
from tests.scheduling.support import OPERATOR, define, job

pytestmark = pytest.mark.django_db(transaction=True)

LISTS = {"ok_exit_codes": [24, 141], "skip_exit_codes": [99]}


def perform(script, name="mirror", **keys):
    with testing.inline.without_broker():
        operations.run_now(job(name, shell=script, **LISTS, **keys), OPERATOR)
    return testing.run_due()


@pytest.mark.parametrize(
    ("status", "reason", "key"),
    [(24, "", "ok_exit_codes"), (141, "", "ok_exit_codes"), (99, "nothing_to_do", "skip_exit_codes")],
)
def test_a_listed_status_is_a_success_that_explains_itself(status, reason, key):
    [run] = perform(f"exit {status}", retries=["1m"])
    assert (run.state, run.reason, run.exit_code, run.signal) == ("succeeded", reason, status, "")
    assert key in run.message
    assert f"status {status}" in run.message
    assert (Run.objects.count(), Gap.objects.count(), Job.objects.get().state) == (1, 0, "active")


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("exit 0", ("succeeded", "", 0)),
        ("exit 23", ("failed", "exit_code", 23)),
        ("exit 143", ("killed", "signal", 143)),
        ("kill -PIPE $$", ("killed", "signal", None)),
    ],
)
def test_any_other_end_means_what_it_does_for_any_job(script, ending):
    [run] = perform(script)
    assert (run.state, run.reason, run.exit_code) == ending


@pytest.mark.parametrize("status", [24, 99])
def test_an_error_line_fails_the_run_unless_the_job_allows_those(status):
    script = f"echo '[ERROR] disk full'; exit {status}"
    [run] = perform(script)
    assert (run.state, run.message, run.exit_code) == ("failed", "[ERROR] disk full", status)
    [run] = perform(script, "lenient", fail_on_error_log=False)
    assert run.state == "succeeded"


@pytest.mark.parametrize("status", [24, 99])
def test_a_faulty_return_file_fails_the_run_which_keeps_its_status(status):
    [run] = perform(f'echo oops > "$HOROLOG_RETURN_FILE"; exit {status}')
    assert (run.state, run.reason, run.exit_code) == ("failed", "result", status)


def test_a_retry_can_end_with_a_listed_status():
    runs = perform('test "$HOROLOG_ATTEMPT" = 1 && exit 23; exit 24', retries=[0, 0])
    assert [(run.state, run.exit_code) for run in runs] == [("failed", 23), ("succeeded", 24)]


def test_an_ok_status_releases_the_next_job_with_what_was_returned():
    job("mirror")
    job("load", after=["mirror"], shell='echo "$HOROLOG_PARAM_FILES"')
    _, load = perform('echo files=7 > "$HOROLOG_RETURN_FILE"; exit 24')
    assert (load.state, str(load.output)) == ("succeeded", "7\n")


@pytest.mark.parametrize("status", [24, 99])
def test_an_order_moves_on(status):
    job("fetch", shell=f'echo files=7 > "$HOROLOG_RETURN_FILE"; exit {status}', order=True, **LISTS)
    job("load", shell='echo "$HOROLOG_PARAM_FILES"', order=True)
    define("chains", "etl", steps=[{"job": "fetch"}, {"job": "load"}])
    with testing.inline.without_broker():
        order = orders.add("etl")
    fetch, load = testing.run_due()
    order.refresh_from_db()
    assert (fetch.exit_code, str(load.output), order.state) == (status, "7\n", "done")
