"""What one run does and records, on a worker with a single process."""

import os
import signal
import socket

import psutil
import pytest
from django.core.management import CommandError
from django.db import connection

from scheduling import catalog, operations
from scheduling.access.audit import Actor
from tests.faults import anatomy
from tests.rig.cluster import DATABASES, wait_for
from tests.workers.conftest import ended, is_gone, listed, log, run_once, started


@pytest.fixture(scope="module", params=DATABASES)
def cluster(request, make_cluster):
    with started(make_cluster, request.param, 1) as cluster:
        yield cluster


pytestmark = pytest.mark.usefixtures("cluster")


def test_a_shell_job_gets_its_run_and_its_parameters_as_text(cluster, name):
    script = """
        echo "$HOROLOG_JOB $HOROLOG_RUN_ID $HOROLOG_ATTEMPT $HOROLOG_DUE_AT"
        echo "$HOROLOG_PARAM_MY_FILE" >&2; pwd; cat
    """
    hostile = "$(touch injected); `id` 'é'"
    keys = {"params": {"my-file": hostile}, "cwd": "/usr", "stdin": "fed\n", "timezone": "+05:30"}
    run = run_once(name, shell=script, title="Say it", **keys)
    [shown] = listed(cluster, "runs", "list", "--job", name)
    assert log(run) == f"{name} {run.pk} 1 {shown['due_at']}\n{hostile}\n/usr\nfed\n"
    assert shown["due_at"].endswith("+05:30")
    assert (shown["state"], shown["exit_code"], shown["host"]) == ("succeeded", 0, socket.gethostname())
    assert {job["name"]: job["title"] for job in listed(cluster, "jobs", "list")}[name] == "Say it"


def test_a_shell_job_inherits_neither_secrets_nor_open_files_nor_ignored_signals(cluster, name):
    output = log(
        run_once(name, shell="env; ls /dev/fd/ | wc -l; (trap 'echo trapped' INT; sh -c 'kill -INT $PPID')")
    )
    assert "SHOP_PASSWORD=kept" in output
    for secret in ("hush", cluster.database_url, cluster.redis.url, "CELERY_"):
        assert secret not in output
    assert output.split()[-2:] == ["4", "trapped"]


def test_a_failure_stops_the_job_and_resume_restarts_it(cluster, name):
    mended = cluster.folder / name
    catalog.define(name, {"shell": f"ls {mended} || exit 3", "schedule": "every 1s"})
    wait_for(lambda: cluster.jobs()[name].state == "stopped")
    wait_for(lambda: cluster.runs(name, reason="stopped"))
    [failed] = cluster.runs(name, started_at__isnull=False)
    assert (failed.state, failed.exit_code) == ("failed", 3)
    assert "No such file" in failed.message
    mended.touch()
    cluster.call("jobs", "resume", name)
    wait_for(lambda: cluster.runs(name, state="succeeded"))
    cluster.call("jobs", "pause", name)


@pytest.mark.parametrize(
    ("script", "ignore", "exit_code", "job_state"),
    [
        ("kill -USR1 $$", "SIGUSR1", None, "active"),
        ("sh -c 'kill -USR1 $$'; exit $?", "all", 138, "active"),
        ("kill -USR1 $$", ["term", "kill"], None, "stopped"),
    ],
)
def test_death_by_a_signal_is_recorded_and_stops_the_job_unless_ignored(
    cluster, name, script, ignore, exit_code, job_state
):
    run = run_once(name, shell=script, ignore_signals=ignore)
    assert (run.state, run.signal, run.exit_code) == ("killed", "SIGUSR1", exit_code)
    assert cluster.jobs()[name].state == job_state


@pytest.mark.parametrize(
    ("keys", "reason"), [({"ok_exit_codes": [143]}, ""), ({"skip_exit_codes": [143]}, "nothing_to_do")]
)
def test_a_listed_exit_status_is_a_success(name, keys, reason):
    run = run_once(name, shell="exit 143", **keys)
    assert (run.state, run.reason, run.exit_code, run.signal) == ("succeeded", reason, 143, "")


@pytest.mark.parametrize("status", [20, 143])
def test_a_listed_exit_status_is_no_success_if_a_shutdown_caused_it(cluster, name, status):
    script = f"trap 'exit {status}' TERM; sleep 600 & echo $$; wait"
    row = catalog.define(name, {"shell": script, "ok_exit_codes": [status]})
    run = operations.run_now(row, Actor.local("python"))
    shell = int(wait_for(lambda: log(run)))
    pool_process = anatomy.supervisor(cluster.runs(name)[0]).pid
    for pid in (pool_process, shell):  # as systemd signals a worker's whole group
        os.kill(pid, signal.SIGTERM)
    assert (ended(run).state, run.exit_code) == ("interrupted", status)


def test_a_timeout_leaves_no_descendant(cluster, name):
    script = "sleep 600 & echo $!; (setsid sleep 600 & echo $!); trap '' TERM; sleep 600 & echo $! $$; wait"
    run = run_once(name, shell=script, timeout=2)
    assert (run.state, run.signal, cluster.jobs()[name].state) == ("timed_out", "SIGKILL", "stopped")
    assert [is_gone(pid) for pid in log(run).split()] == [True] * 4


def test_a_timeout_begins_with_term(name):
    run = run_once(name, shell="trap 'echo tidied; exit 0' TERM; sleep 600 & wait", timeout=2)
    assert (run.state, log(run)) == ("timed_out", "tidied\n")


def test_a_listed_exit_status_is_no_success_after_a_timeout(name):
    run = run_once(name, shell="trap 'exit 24' TERM; sleep 600 & wait", timeout=1, ok_exit_codes=[24])
    assert run.state == "timed_out"


def test_a_python_job_that_ignores_term_is_killed_with_its_children(name):
    run = run_once(name, python="misbehave", params={"how": "hang"}, timeout=3)
    assert (run.state, [is_gone(pid) for pid in log(run).split()]) == ("timed_out", [True, True])


def test_a_daemon_that_a_job_leaves_behind_is_ended_and_the_run_succeeds(name):
    run = run_once(name, shell="(setsid sleep 600 & echo $!)")
    pid, note = log(run).splitlines()
    assert (run.state, is_gone(pid)) == ("succeeded", True)
    assert "left behind" in note


def test_a_flood_of_output_keeps_its_head_and_tail_in_bounded_memory(name):
    run = run_once(name, shell="echo first; yes | head -c 1000000000; ps -o rss= -p $PPID")
    text = log(run)
    assert (run.state, text[:8], len(text) < 201_000) == ("succeeded", "first\ny\n", True)
    assert "characters cut ...]" in text
    assert int(text.split()[-1]) < 200_000


def test_binary_output_and_reading_standard_input_do_no_harm(name):
    run = run_once(name, shell=r"cat; printf 'a\000b\377\376 \303'; sleep 0.1; printf '\251\n'; exit 1")
    assert log(run) == "a\N{SYMBOL FOR NULL}b\ufffd\ufffd é\n"
    assert run.message == f"Exit status 1. {log(run).strip()}"


@pytest.mark.parametrize(
    ("script", "keys", "state"),
    [
        ("echo fine; printf '[ERR'; sleep 0.1; echo 'OR] bad row'", {}, "failed"),
        ("echo '[ERROR] bad row'", {"fail_on_error_log": False}, "succeeded"),
        ("echo 'no [ERROR] here'", {}, "succeeded"),
    ],
)
def test_a_line_that_begins_with_error_fails_the_run(name, script, keys, state):
    run = run_once(name, shell=script, **keys)
    assert (run.state, run.message) == (state, "[ERROR] bad row" if state == "failed" else "")


def test_priority_is_the_nice_value_of_the_job_alone(name):
    assert log(run_once(name, shell="nice", priority="idle")) == "19\n"
    assert log(run_once(name, python="describe", priority=15)).split()[-2] == "15"
    assert log(run_once(name, shell="nice")) == f"{os.nice(0)}\n"


def test_java_options_reach_a_real_jvm(name):
    run = run_once(
        name, shell="java -XshowSettings:properties -version", java_options="-Xmx64m -Dshop.region=west"
    )
    assert run.state == "succeeded"
    assert "shop.region = west" in log(run)


@pytest.mark.parametrize("kind", [{"shell": "true"}, {"python": "describe"}])
def test_a_job_that_cannot_start_says_why(name, kind):
    run = run_once(name, cwd="/no/such/folder", **kind)
    assert run.state == "failed"
    assert "/no/such/folder" in run.message


def test_a_python_job_gets_its_context(name):
    run = run_once(name, python="describe", params={"n": [1]}, env={"COLOUR": "red"})
    assert (
        log(run) == f"[INFO] due {run.due_at.isoformat()}, attempt 1\n{{'n': [1]}} red {os.nice(0)} False\n"
    )
    assert run_once(name, python="awaiting").message == "awaited"


@pytest.mark.parametrize(
    ("how", "state", "message"),
    [
        ("raise", "failed", "ValueError: no such customer"),
        ("log", "failed", "[ERROR] ledger is off by 3"),
        ("library log", "succeeded", "pid"),
        ("exit", "failed", "sys.exit(4)"),
        ("segfault", "killed", "SIGSEGV"),
        ("read", "succeeded", "''"),
    ],
)
def test_how_a_python_job_ends(name, how, state, message):
    run = run_once(name, python="misbehave", params={"how": how})
    assert run.state == state
    assert message in run.message


def test_the_python_child_is_reused_only_while_it_is_clean(name):
    def child_after(how):
        run_once(name, python="misbehave", params={"how": how})
        run = run_once(name, python="describe")
        assert " None " in log(run)
        return run.message

    first = run_once(name, python="describe").message
    assert child_after("soil") == first
    assert len({first, child_after("thread"), child_after("raise")}) == 3
    assert is_gone(first.split()[1])


def test_a_connection_that_died_between_runs_does_not_fail_the_next(cluster, name):
    first = run_once(name, python="query")
    if connection.vendor == "postgresql":
        [link] = [
            link for link in psutil.Process(int(first.message.split()[1])).net_connections() if link.raddr
        ]
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE client_port = %s",
                [link.laddr.port],
            )
            assert cursor.fetchall() == [(True,)]
    assert run_once(name, python="query").message == first.message


@pytest.mark.parametrize(
    ("good_at", "last", "message"), [(2, "succeeded", "again"), (3, "failed", "not yet")]
)
def test_a_celery_tasks_retry_is_a_further_attempt(cluster, name, good_at, last, message):
    run_once(name, python="flaky", args=[good_at])
    [final] = wait_for(lambda: cluster.runs(name, attempt=3, finished_at__isnull=False))
    assert [run.state for run in cluster.runs(name)] == ["failed", "failed", last]
    assert message in final.message
    assert cluster.jobs()[name].state == ("active" if last == "succeeded" else "stopped")


def test_waiting_for_a_run_follows_its_retries(cluster, name):
    catalog.define(name, {"shell": "test $HOROLOG_ATTEMPT = 2", "retries": ["0.2s"]})
    assert "ended as succeeded" in cluster.call("jobs", "run", name, "--wait")
    catalog.define(name, {"shell": "false"})
    with pytest.raises(CommandError, match="ended as failed"):
        cluster.call("jobs", "run", name, "--wait")


def test_output_arrives_while_a_run_lasts_and_cancel_ends_it(cluster, name):
    run = operations.run_now(catalog.define(name, {"shell": "echo $$; sleep 600"}), Actor.local("python"))
    pid = wait_for(lambda: cluster.call("runs", "log", run.pk))
    cluster.call("runs", "cancel", run.pk)
    assert cluster.call("runs", "log", run.pk, "--follow").startswith(pid)
    assert (ended(run).state, is_gone(pid), cluster.jobs()[name].state) == ("cancelled", True, "active")
