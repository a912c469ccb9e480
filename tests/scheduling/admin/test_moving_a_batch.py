"""An edit of one input's timing in the form takes along the inputs that must keep the same due times."""

import pytest
from django.contrib.auth.models import Group

from scheduling import catalog
from scheduling.catalog import retiming
from scheduling.definitions import Bundle, Entry, JobDefinition
from scheduling.errors import ChangedError
from scheduling.models import Change, Job
from tests.scheduling.admin.support import Visitor, errors_of, staff, url, values_in
from tests.scheduling.support import job, user

NIGHTLY = {"schedule": "0 1 * * *", "start_at": "2027-01-01"}


@pytest.fixture
def root(clock):
    return Visitor(user("root", is_superuser=True))


@pytest.fixture
def orders(clock):
    """`rates` is tied to it only through two followers, and `audit` has a schedule of its own."""
    first = job("orders", **NIGHTLY)
    job("stock", schedule="0 1 * * *", start_at="2026-01-01")
    job("rates", **NIGHTLY)
    job("other", **NIGHTLY)
    job("load", after=["orders", "stock"])
    job("report", after=["load", "rates"])
    job("audit", after=["orders", "other"], schedule="0 9 * * *")
    return first


def hours():
    return {each.name: each.next_due_at.hour for each in Job.objects.all()}


def save_again(visitor, of, page, **typed):
    return visitor.post(url("job_edit", of), values_in(page.text) | typed, follow=True)


def test_the_first_save_shows_what_moves_too_and_the_second_moves_all(root, orders):
    before = hours()
    typed = values_in(root.read(url("job_edit", orders))) | {"schedule": "0 4 * * *"}
    live = root.post(f"{url('job_preview')}?job={orders.pk}", typed).text
    assert ("callout bad" in live, "rates, stock" in live) == (False, True)
    shown = root.submit(url("job_edit", orders), schedule="0 3 * * *")
    assert 'move too, to "0 3 * * *" in UTC: rates, stock.' in shown.context["form"].unseen_effects[0]
    shown = save_again(root, orders, shown, schedule="0 4 * * *")
    assert (shown.redirect_chain, hours()) == ([], before)
    assert save_again(root, orders, shown).redirect_chain
    assert hours() == before | dict.fromkeys(["orders", "stock", "rates", "load", "report"], 4)
    moved = Change.objects.get(name="stock", action="changed")
    assert (moved.who, moved.new) == ("root", {"schedule": "0 4 * * *"})


@pytest.mark.parametrize(
    "typed",
    [{"schedule": "FREQ=DAILY; INTERVAL=2; BYHOUR=4"}, {"timezone": "Asia/Tokyo"}, {"schedule": ""}],
    ids=["anchored by start_at", "zone", "no schedule"],
)
def test_any_timing_moves_along(root, orders, typed):
    catalog.retire("audit")
    old = orders.next_due_at
    assert save_again(root, orders, root.submit(url("job_edit", orders), **typed)).redirect_chain
    [due] = set(Job.objects.exclude(name__in=["audit", "other"]).values_list("next_due_at", flat=True))
    assert due != old


def test_an_edit_that_keeps_the_due_times_or_is_wrong_concerns_no_other_job(root, orders):
    wrong = root.submit(url("job_edit", orders), schedule="0 25 * * *")
    assert len(wrong.context["form"].errors["schedule"]) == 1
    assert root.submit(url("job_edit", orders), schedule="FREQ=DAILY; BYHOUR=1").redirect_chain
    assert [each.name for each in Change.objects.filter(action="changed")] == ["orders"]


def test_nothing_moves_unless_the_user_sees_and_may_edit_each(clock):
    ada = Visitor(staff("ada", ["view_job", "change_job", "define_shell_job"]))
    Group.objects.create(name="team").user_set.add(ada.user)
    orders, fetching = job("orders", **NIGHTLY, groups=["team"]), {"http": {"url": "https://example.com/"}}
    catalog.define("stock", NIGHTLY | fetching)
    job("load", after=["orders", "stock"])
    refusal = errors_of(ada.submit(url("job_edit", orders), schedule="0 4 * * *"))["schedule"]
    assert ("not shared with you" in refusal, "stock" in refusal) == (True, False)
    catalog.define("stock", NIGHTLY | fetching | {"groups": ["team"]})
    refusal = errors_of(ada.submit(url("job_edit", orders), schedule="0 4 * * *"))["schedule"]
    assert "stock has to move too" in refusal
    assert "permission to define http jobs" in refusal
    assert set(hours().values()) == {1}


def test_an_edit_that_another_job_gets_before_it_is_locked_is_not_undone(root, orders):
    orders.refresh_from_db()
    entry = Entry.read(JobDefinition, "orders", {"shell": "true", "schedule": "0 4 * * *"})
    move = retiming.move(orders, entry, root.user)
    job("stock", schedule="0 1 * * *", shell="new")
    with pytest.raises(ChangedError, match="stock has changed since"):
        catalog.apply(Bundle(jobs=[entry, *move.along]), root.actor)
