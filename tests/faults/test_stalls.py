"""Work or alerts are held up while every process lives: a person is told, and the ping stops."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from scheduling import nodes
from scheduling.models import Incident
from tests.faults import anatomy
from tests.faults.staging import HELD_SHELL, SETTINGS, Stage
from tests.rig.receivers import HttpReceiver, SmtpReceiver
from tests.rig.servers import RestrictedRedis
from tests.rig.waiting import wait_for

#: While all is well, there are two pings in this time.
QUIET_SECONDS = 2.5


@pytest.fixture
def stage(make_cluster):
    with SmtpReceiver() as smtp, HttpReceiver() as web, RestrictedRedis() as redis:
        env = SETTINGS | {
            "HOROLOG_IMPORTS": f"{SETTINGS['HOROLOG_IMPORTS']},tests.faults.sabotage",
            "HOROLOG_OVERDUE_SECONDS": "2",
            "HOROLOG_EMAIL_URL": smtp.url,
            "HOROLOG_ALERTS": f"ops@example.com,json://{web.address}/ops",
            "HOROLOG_PING_URL": f"{web.url}/ping",
        }
        with make_cluster("postgresql", redis=redis, env=env) as cluster:
            stage = Stage(cluster)
            stage.smtp, stage.web = smtp, web
            stage.beat, stage.worker = cluster.start_beat(), cluster.start_worker()
            wait_for(lambda: nodes.lately_alive().count() == 2)
            wait_for_a_ping(stage)
            yield stage


def wait_for_a_ping(stage):
    count = len(stage.web.at("/ping"))
    wait_for(lambda: len(stage.web.at("/ping")) > count, what="a ping")


def assert_no_ping(stage):
    """One may have been under way."""
    count = len(stage.web.at("/ping"))
    time.sleep(QUIET_SECONDS)
    assert len(stage.web.at("/ping")) <= count + 1


def mail(stage, subject):
    found = wait_for(
        lambda: [each for each in stage.smtp.messages if subject in each["Subject"]], what=subject
    )
    return " ".join(found[0].get_content().split())


def open_incident(kind, text=""):
    return wait_for(Incident.objects.open().filter(kind=kind, message__contains=text).first, what=kind)


@contextmanager
def flagged(stage, *flags):
    for flag in flags:
        stage.journal.raise_flag(flag)
    yield
    for flag in flags:
        stage.journal.lower_flag(flag)


def test_a_job_row_that_an_open_transaction_holds_is_an_incident_and_stops_the_ping(stage):
    """The runs that were queued beforehand must not keep both pool processes waiting."""
    stage.define(billing={"shell": "true", "max_instances": 2}, other={"shell": "true"})
    with ExitStack() as holding:
        with anatomy.frozen([anatomy.main(stage.worker)]):
            queued = [stage.ask("billing") for _ in range(2)]
            session = holding.enter_context(stage.cluster.holding_job("billing"))
        assert "billing" in open_incident("locked", str(session)).message
        assert "pg_terminate_backend" in mail(stage, "an open transaction holds")
        assert stage.ended(stage.ask("other")).state == "succeeded"
        assert_no_ping(stage)
    assert {stage.ended(run).state for run in queued} == {"succeeded"}
    wait_for_a_ping(stage)
    assert not Incident.objects.open().filter(kind="locked").exists()


def test_an_alert_needs_no_new_connection_thread_or_import(stage):
    [run] = stage.start(backup=HELD_SHELL | {"params": {"held": True, "failures": 1}})
    wait_for(lambda: all("alerts_ready" in part.output() for part in (stage.beat, stage.worker)))
    with stage.cluster.refusing_connections(), flagged(stage, "no-threads", "no-imports"):
        stage.release(run)
        assert "Exit status 1" in mail(stage, "backup is stopped")
        wait_for(lambda: any("backup is stopped" in each.json()["title"] for each in stage.web.at("/ops")))


def test_a_loop_that_keeps_failing_is_an_incident_and_stops_the_ping(stage):
    with stage.cluster.redis.client() as client:
        client.execute_command("ACL SETUSER app -hgetall")
        assert "hgetall" in open_incident("stalled", "rescuing").message
        assert "rescuing" in mail(stage, "is stalled")
        assert_no_ping(stage)
        client.execute_command("ACL SETUSER app +hgetall")
    wait_for_a_ping(stage)
    wait_for(lambda: not Incident.objects.open().filter(kind="stalled").exists())


def test_the_loop_that_opens_incidents_reports_its_own_failure_and_survives_it(stage):
    with flagged(stage, "broken-check"):
        assert "a check that exits" in open_incident("stalled", "watching").message
    wait_for(lambda: not Incident.objects.open().filter(kind="stalled").exists())
    wait_for_a_ping(stage)


def test_a_writer_that_gets_no_connection_is_an_incident(stage):
    stage.define(quick={"shell": "true"})
    with stage.cluster.refusing_connections():
        anatomy.writers(stage.worker)[0].kill()
        run = stage.ask("quick")
        assert "not currently accepting connections" in open_incident("stalled", "committing").message
        mail(stage, "is stalled")
    assert stage.ended(run).state == "succeeded"


def test_the_ping_stops_while_no_alert_reaches_anyone(stage):
    stage.smtp.stop()
    stage.web.answer("/ops", 503)
    stage.define(backup={"shell": "false"})
    stage.ask("backup")
    open_incident("undelivered")
    assert_no_ping(stage)
    stage.web.answer("/ops", 200)
    wait_for_a_ping(stage)
