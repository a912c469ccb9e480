"""Who hears of a request, and when waiting for it becomes an incident."""

from datetime import timedelta
from functools import partial

import pytest
from django.core import mail
from django.utils import timezone

from scheduling import alerts, operations, previews
from scheduling.models import Approval, Notification, Run
from scheduling.operations import backfill
from scheduling.operations.approvals import approve, reject
from tests.rig.servers import free_port
from tests.scheduling import support
from tests.scheduling.approvals.support import as_user, member, waiting
from tests.scheduling.support import OPERATOR, calling, job

DAILY = {"schedule": "0 1 * * *", "approvers": "finance"}


@pytest.fixture
def fay(clock):
    return member("fay")


def told():
    """The mails that a pass of Beat sends."""
    mail.outbox.clear()
    alerts.tell_approvers(timezone.now())
    return list(mail.outbox)


def look(clock, **later):
    clock.shift(timedelta(**later))
    support.report_nodes()
    support.tick()
    support.watch(clock)
    return calling()


def test_members_are_told_once_of_each_request_and_not_of_a_preview(fay, settings):
    settings.HOROLOG_URL = "https://horolog.example.com"
    ada, nameless = member("ada", None), member("noah", email="")
    member("ina", is_active=False)
    pay = job("pay", approvers="finance", owner="ada", params={"iban": "DE89"})
    previews.preview(partial(operations.run_now, pay, as_user(ada)), ada)
    assert told() == []

    run = operations.run_now(pay, as_user(ada))
    (sent,) = told()
    path = f"/admin/scheduling/approval/{Approval.objects.get().pk}/change/"
    assert (sent.to, sent.subject) == (["fay@example.com"], "Horolog: ada/pay waits for your approval")
    assert (f"https://horolog.example.com{path}" in sent.body, "DE89" in sent.body) == (True, False)
    assert set(Notification.objects.values_list("user", "url")) == {(fay.pk, path), (nameless.pk, path)}
    operations.pause(pay, OPERATOR)
    operations.resume(pay, OPERATOR)
    assert (told(), waiting()) == ([], [run.pk])
    job("pay", approvers="finance", owner="ada")
    assert len(told()) == 1


def test_a_long_backfill_sends_one_mail_and_later_requests_are_gathered(clock, fay):
    pay = job("pay", **DAILY, start_at="2026-01-01")
    backfill.start(pay, timezone.now() - timedelta(days=300), timezone.now(), OPERATOR)
    assert told() == []
    support.tick()
    assert [each.body[:30] for each in told()] == ["300 runs of pay wait for your "]
    for _ in range(2):
        operations.run_at(pay, OPERATOR)
        assert told() == []
    clock.shift(timedelta(minutes=61))
    assert [each.body[:6] for each in told()] == ["2 runs"]


def test_a_mail_is_sent_when_its_server_is_back(clock, fay, settings):
    operations.run_now(job("pay", approvers="finance"), OPERATOR)
    working, settings.EMAIL_BACKEND = settings.EMAIL_BACKEND, "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", free_port()
    assert told() == []
    settings.EMAIL_BACKEND = working
    clock.shift(5)
    assert (len(told()), Notification.objects.count()) == (1, 1)


def test_waiting_calls_nobody_until_the_next_due_time_and_a_rejection_ends_that(clock, fay):
    job("pay", **DAILY, mode="asap")
    job("report", after="pay", mode="asap")
    assert look(clock, minutes=30) == set()
    assert look(clock, hours=20) == set()
    assert look(clock, hours=4) == {("overdue", "pay")}
    reject(Run.objects.get(pk=waiting()[0]), as_user(fay))
    assert calling() == set()


def test_a_run_that_was_approved_late_is_not_overdue_at_once(clock, fay):
    job("pay", **DAILY)
    look(clock, minutes=30)
    look(clock, hours=5)
    approve(Run.objects.get(), as_user(fay))
    assert look(clock, seconds=1) == set()


def test_finish_by_applies(clock, fay):
    job("pay", **DAILY, finish_by="03:00")
    assert look(clock, minutes=30) == set()
    assert look(clock, hours=3) == {("late", "pay")}
