import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import StringIO

import pytest
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP
from django.core import serializers
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from scheduling import alerts, operations
from scheduling.alerts import sending
from scheduling.models import Alert, Incident, Job, Run
from scheduling.monitoring import health
from scheduling.outbound import outbox
from tests.rig.receivers import HttpReceiver, SmtpReceiver
from tests.scheduling import support
from tests.scheduling.support import OPERATOR, end, job, run_once, start, tick, watch

OPS = "ops@example.com"
MARKUP = "<img src=x> *loud* [here](x)"


@pytest.fixture
def smtp(settings, clock):
    with SmtpReceiver() as receiver:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = receiver.host, receiver.port
        settings.HOROLOG_ALERTS = OPS
        yield receiver


@pytest.fixture
def web():
    with HttpReceiver() as receiver:
        yield receiver


def deliver():
    while alerts.deliver(timezone.now() + sending.QUIET):
        pass


def subjects(smtp, address=OPS):
    deliver()
    return [message["Subject"].removeprefix("Horolog: ") for message in smtp.to(address)]


def test_below_the_threshold_is_silent_and_fifty_failures_give_one_alert_and_one_recovery(smtp):
    poller = job("poller", stop_on_error=False, alert_after=3)
    for state in ("failed", "failed", "succeeded"):
        run_once(poller, state)
    assert subjects(smtp) == []
    for _ in range(50):
        run_once(poller, "failed")
    assert subjects(smtp) == ["poller failed 3 times in a row"]
    run_once(poller)
    run_once(poller)
    assert subjects(smtp) == ["poller failed 3 times in a row", "poller has recovered"]


def test_a_stop_always_alerts_once_whatever_the_threshold_and_however_recent_the_last(smtp):
    backup = job(alert_after=3)
    stopped = "backup is stopped until a person resumes it"
    for state in ("failed", "failed", "failed", "succeeded"):  # a person tries it while it is stopped
        run_once(backup, state)
    assert subjects(smtp) == [stopped]
    operations.resume(backup, OPERATOR)
    run_once(backup, "timed_out")
    operations.resume(backup, OPERATOR)
    run_once(backup)
    assert subjects(smtp) == [stopped, stopped, "backup has recovered"]


def test_timeouts_losses_and_interruptions_alert_but_retried_failures_cancels_and_ignored_signals_do_not(
    smtp,
):
    run_once(job("retried", retries=["1m"]), "failed")
    run_once(job("cancelled"), "cancelled")
    run_once(job("again", retry_lost=True), "lost")
    cut = run_once(job("deployed"), "interrupted")
    run_once(job("ignoring", ignore_signals="TERM"), "killed", signal="SIGTERM")
    run_once(job("slow", stop_on_error=False), "timed_out")
    lost = run_once(gone := job("gone"), "lost")
    run_once(gone, "lost")
    assert subjects(smtp) == [
        f"deployed was interrupted in run {cut.pk}",
        "slow timed out",
        f"gone lost run {lost.pk}",
    ]


def test_an_alert_has_the_cause_a_link_and_the_end_of_the_log_even_if_the_run_is_pruned_first(smtp, settings):
    settings.HOROLOG_URL = "https://jobs.example.com"
    log = "".join(f"line {number}\n" for number in range(1000))
    run = run_once(job(), "failed", message="Exit status 3.", log=log)
    Run.objects.all().delete()
    deliver()
    body = smtp.messages[0].get_content()
    assert "Exit status 3." in body
    assert f"https://jobs.example.com/admin/scheduling/run/{run.pk}/" in body
    assert "line 999" in body
    assert "line 900" not in body


def test_each_recipient_is_told_once_and_the_owner_is_the_default(smtp, web, settings):
    settings.HOROLOG_ALERT_CHAT = f"json://{web.address}/chat"
    settings.HOROLOG_ALERT_TEAM = f"dba@example.com, {OPS}"
    settings.HOROLOG_ALERTS = f"{OPS}, Chat, json://{web.address}/pager"
    support.user("alice", email="alice@example.com", is_superuser=True)
    run_once(job("named", owner="alice", alert=["chat", "TEAM", OPS]), "failed")
    run_once(job("plain", owner="alice"), "failed")
    named, plain = (f"alice/{name} is stopped until a person resumes it" for name in ("named", "plain"))
    assert subjects(smtp) == [named, plain]
    assert subjects(smtp, "dba@example.com") == [named]
    assert subjects(smtp, "alice@example.com") == [plain]
    assert (len(web.at("/chat")), len(web.at("/pager"))) == (2, 2)


def test_markup_and_line_breaks_stay_text_in_mail_html_and_markdown(smtp, web, settings):
    channels = [f"json://{web.address}/{format}?format={format}" for format in ("html", "markdown")]
    settings.HOROLOG_ALERTS = [OPS, *channels]
    forged = f"{MARKUP}\r\nBcc: eve@example.com\u2028Forged\x1b[2J"
    run_once(job(MARKUP, title=forged), "failed", message=forged, log=forged)
    deliver()

    (mail,) = smtp.messages
    assert (mail.recipients, mail["Bcc"], mail.get_content_type()) == ([OPS], None, "text/plain")
    assert MARKUP in mail["Subject"]
    assert mail.get_content().count(MARKUP) == 4
    assert "\x1b" not in mail.get_content()
    assert not any(line.startswith(("Bcc", "Forged")) for line in mail.get_content().splitlines())
    html, markdown = (web.at(path)[0].json()["message"] for path in ("/html", "/markdown"))
    assert (html.count("&lt;img"), html.count("<img")) == (4, 0)
    assert (markdown.count(r"\*loud\*"), markdown.count("[here](x)")) == (4, 0)


def test_a_receiver_that_was_down_gets_the_alert_and_only_then_the_recovery(smtp, clock):
    smtp.stop()
    poller = job("poller", stop_on_error=False)
    run_once(poller, "failed")
    for _ in range(4):
        clock.shift(60)
        deliver()
    assert "ConnectionRefusedError" in Alert.objects.get().last_error
    assert health.survey().undelivered == 1
    smtp.start()
    run_once(poller)
    assert subjects(smtp) == []
    clock.shift(60)
    assert subjects(smtp) == ["poller failed", "poller has recovered"]


def test_a_channels_url_reaches_neither_the_database_nor_a_log(smtp, web, settings, caplog, clock):
    caplog.set_level(logging.DEBUG)
    web.answer("/s3cret", 500, b"no such hook: s3cret")
    settings.HOROLOG_ALERT_CHAT = f"json://bot:s3cret@{web.address}/s3cret?:key=s3cret"
    settings.HOROLOG_ALERTS = f"nonesuch://s3cret@host/s3cret,s3cret,json://{web.address}/s3cret"
    run_once(job(alert="chat"), "failed")
    deliver()
    assert len(web.requests) == 2
    assert [bool(alert.last_error) for alert in Alert.objects.all()] == [True] * 4
    assert "s3cret" not in serializers.serialize("json", Alert.objects.all()) + caplog.text

    web.answer("/s3cret", 200)
    clock.shift(60)
    deliver()
    assert Alert.objects.filter(state="delivered").count() == 2
    assert "s3cret" not in caplog.text


def test_many_senders_at_once_deliver_each_alert_once(smtp):
    for number in range(10):
        run_once(job(f"job {number}"), "failed")
        alerts.recipients_due(timezone.now() + sending.QUIET)  # so that each is a message of its own

    def sender(_):
        deliver()
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sender, range(4)))
    assert len(subjects(smtp)) == len(set(subjects(smtp))) == 10


def test_an_alert_whose_sender_died_is_sent_when_its_claim_runs_out(smtp, clock):
    def die(alert):
        raise SystemExit

    run_once(job(), "failed")
    alerts.recipients_due(later := timezone.now() + sending.QUIET)
    with pytest.raises(SystemExit):
        outbox.deliver(Alert.objects.all(), die, later)
    assert subjects(smtp) == []
    clock.shift(2 * outbox.CLAIM_LASTS)
    assert len(subjects(smtp)) == 1


def test_a_healthy_jobs_success_costs_no_query(smtp):
    run = run_once(backup := job())
    backup = Job.objects.get(pk=backup.pk)
    with CaptureQueriesContext(connection) as queries:
        alerts.run_ended(backup, run, timezone.now())
    assert len(queries) == 0


def test_operators_hear_of_an_outage_and_each_owner_of_only_their_own_job(smtp, clock):
    support.user("alice", email="alice@example.com")
    jobs = [job("payroll", schedule="0 1 * * *"), job("mine", schedule="0 1 * * *", owner="alice")]
    support.report_nodes(queues=())
    support.pass_hours(clock, 1)
    clock.shift(timedelta(minutes=6))
    for _ in range(2):
        watch(clock)
    assert subjects(smtp) == ["no worker serves the queue default"]
    assert subjects(smtp, "alice@example.com") == ["alice/mine is behind"]
    body = smtp.to("alice@example.com")[0].get_content()
    assert "No worker serves the queue default" in body
    assert "payroll" not in body

    support.report_nodes()
    for each in jobs:
        end(start(each))
    watch(clock)
    assert subjects(smtp)[1:] == ["the queue default has recovered"]
    assert subjects(smtp, "alice@example.com")[1:] == ["alice/mine has recovered"]


def test_operators_hear_of_a_job_that_is_still_behind_after_the_outage(smtp, clock):
    job(schedule="0 1 * * *", catch_up="none")
    clock.shift(timedelta(hours=1))
    watch(clock)
    support.report_nodes()
    tick()
    watch(clock)
    assert "backup is behind" not in subjects(smtp)
    clock.shift(timedelta(minutes=6))
    watch(clock)
    assert subjects(smtp)[-1] == "backup is behind"
    assert "catch_up is none" in smtp.messages[-1].get_content()


def test_a_beat_that_restarts_and_catches_up_raises_no_alert(smtp, clock):
    job(schedule="0 1 * * *")
    clock.shift(timedelta(hours=2))
    (watcher := alerts.Watch())(timezone.now())
    support.report_nodes()
    tick()
    end(start(Job.objects.get()))
    watch(clock, watcher)
    assert subjects(smtp) == []


def test_two_workers_that_see_a_silent_beat_send_one_alert_and_one_recovery(smtp, clock):
    watchers = (alerts.Watch(), alerts.Watch())
    for watcher in watchers:
        watch(clock, watcher)
    support.report_nodes()
    for watcher in watchers:
        watcher(timezone.now())
    assert subjects(smtp) == ["Beat is silent", "Beat has recovered"]


def test_old_incidents_are_pruned_but_an_open_one_stays_and_does_not_alert_again(smtp, clock):
    over, ongoing = job("over", stop_on_error=False), job("ongoing", stop_on_error=False)
    for which, state in ((over, "failed"), (over, "succeeded"), (ongoing, "failed")):
        run_once(which, state)
    deliver()
    clock.shift(timedelta(days=31))
    alerts.prune(timezone.now())
    run_once(ongoing, "failed")
    assert (Incident.objects.get().job, Alert.objects.count(), len(subjects(smtp))) == (ongoing, 1, 3)


def test_without_another_recipient_the_superusers_are_told_and_without_those_status_says_so(smtp, settings):
    settings.HOROLOG_ALERTS = ""
    support.report_nodes()
    assert "Nobody is told" in support.call("status")
    run_once(job("untold"), "failed")
    assert Incident.objects.get().job.name == "untold"

    support.user("root", email="root@example.com", is_superuser=True)
    support.user("gone", email="gone@example.com", is_superuser=True, is_active=False)
    run_once(job(), "failed")
    run_once(job("named", alert=OPS), "failed")
    assert subjects(smtp, "root@example.com") == ["backup is stopped until a person resumes it"]
    assert len(smtp.messages) == 2


def test_two_hundred_jobs_that_fail_together_send_one_summary_and_one_for_their_recovery(smtp, clock):
    jobs = [job(f"job {number}", stop_on_error=False) for number in range(200)]
    for state in ("failed", "succeeded"):
        for begin in range(0, len(jobs), 10):
            for each in jobs[begin : begin + 10]:
                run_once(each, state, message="Exit status 3.")
            clock.shift(1)
            alerts.deliver(timezone.now())
        deliver()
        clock.shift(60)
    assert subjects(smtp) == ["200 incidents need a person", "200 incidents are over"]
    assert smtp.messages[0].get_content().count("Exit status 3.") == 200
    assert not Alert.objects.exclude(state="delivered").exists()


def test_refused_alerts_stay_an_incident_for_days_and_arrive_in_the_end(smtp, clock):
    support.report_nodes()
    smtp.refused[OPS] = "550 No such user"
    run_once(job(), "failed")
    for _ in range(300):
        clock.shift(timedelta(minutes=15))
        deliver()
    watch(clock)
    assert support.calling() == {("stopped", "backup"), ("undelivered", OPS)}
    assert "No such user" in Incident.objects.get(kind="undelivered").message

    smtp.refused.clear()
    clock.shift(timedelta(minutes=15))
    assert subjects(smtp) == ["backup is stopped until a person resumes it"]
    watch(clock)
    assert support.calling() == {("stopped", "backup")}


@pytest.mark.parametrize("form", ["ntfy://{0}/good/bad?mode=private", "json://{0}/good json://{0}/bad"])
def test_a_target_that_refuses_neither_repeats_a_message_to_the_rest_nor_keeps_one_from_them(
    smtp, web, settings, clock, form
):
    def got(target):
        return sum(target in (request.path[1:], request.json().get("topic")) for request in web.requests)

    for path in ("/", "/good", "/bad"):
        web.handle(
            path, lambda request: (500 if b'"bad"' in request.body or "bad" in request.path else 200, b"", {})
        )
    settings.HOROLOG_ALERT_CHAT = form.format(web.address)
    poller = job(alert="chat", stop_on_error=False)
    run_once(poller, "failed")
    for _ in range(3):
        deliver()
        clock.shift(60)
    assert (got("good"), got("bad")) == (1, 3)
    run_once(poller)
    deliver()
    assert got("good") == 2


@pytest.fixture
def pagerduty(smtp, web, settings, monkeypatch):
    """The events that a stand-in for PagerDuty's server gets."""
    monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", f"{web.url}/enqueue")
    settings.HOROLOG_ALERTS = "pagerduty://routing@api"
    return lambda: deliver() or [request.json() for request in web.at("/enqueue")]


def test_a_recovery_resolves_its_pagerduty_incident_and_a_long_message_is_cut_after_the_link(pagerduty):
    backup = job(stop_on_error=False)
    run = run_once(backup, "failed", message="The disk is full. " * 100, log="noise " * 1000)
    run_once(backup)
    trigger, resolve = pagerduty()
    assert (trigger["event_action"], resolve["event_action"]) == ("trigger", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"]
    summary = trigger["payload"]["summary"]
    assert (len(summary) <= 1024, "The disk is full" in summary, f"/run/{run.pk}/change/" in summary) == (
        True,
    ) * 3


def test_a_summarys_pagerduty_incident_is_resolved_by_the_last_of_its_jobs(pagerduty):
    first, *others = jobs = [job(f"job {number}", stop_on_error=False) for number in range(5)]
    for each in jobs:
        run_once(each, "failed")
    pagerduty()
    for each in others:
        run_once(each)
    assert len(pagerduty()) == 1
    run_once(first)
    trigger, resolve = pagerduty()
    assert (resolve["event_action"], resolve["dedup_key"]) == ("resolve", trigger["dedup_key"])


def test_a_test_alert_shows_each_channels_result_and_leaves_no_pager_incident_open(
    pagerduty, web, settings, smtp
):
    web.answer("/broken", 500)
    settings.HOROLOG_ALERT_BROKEN, settings.HOROLOG_ALERT_TEAM = f"json://{web.address}/broken", OPS
    with pytest.raises(CommandError, match=r"did not reach broken\.$"):
        call_command("alerts", "test", stdout=(printed := StringIO()))
    assert printed.getvalue().count("  sent") == 2
    assert [event["event_action"] for event in pagerduty()] == ["trigger", "resolve"]
    assert subjects(smtp) == ["a test alert"]


def recover_one_while_others_fail_and_recover(send):
    first, *others = [job(f"job{number}", stop_on_error=False) for number in range(5)]
    run_once(first, "failed")
    send()
    run_once(first)
    for state in ("failed", "succeeded"):
        for each in others:
            run_once(each, state)


def test_the_last_word_of_summaries_is_the_true_one(smtp):
    recover_one_while_others_fail_and_recover(deliver)
    deliver()
    assert not Incident.objects.open().exists()
    assert "are over" in subjects(smtp)[-1]


def test_two_wrong_addresses_do_not_keep_each_other_open(clock, settings, monkeypatch):
    support.report_nodes()
    settings.HOROLOG_ALERTS = "a@old.example,b@old.example"
    real = sending.send_now

    def send(recipient, *rest):
        if "old.example" in recipient:
            raise OSError("no such domain")
        real(recipient, *rest)

    monkeypatch.setattr(sending, "send_now", send)
    backup = job(stop_on_error=False)
    run_once(backup, "failed")
    run_once(backup)
    for number in range(12):
        for _ in range(4):
            clock.shift(1000)
            deliver()
        watch(clock)
        if number == 1:
            settings.HOROLOG_ALERTS = "ops@example.com"
        if number > 1:
            clock.shift(timedelta(days=31))
            alerts.prune(timezone.now())
    assert support.calling() == set()


def test_no_pager_incident_outlives_its_jobs(pagerduty):
    recover_one_while_others_fail_and_recover(pagerduty)
    last = {event["dedup_key"]: event["event_action"] for event in pagerduty()}
    assert not Incident.objects.open().exists()
    assert set(last.values()) == {"resolve"}
