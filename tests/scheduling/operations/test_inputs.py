"""Declared inputs, and the user who may only start jobs."""

import re

import pytest
from django.core.management import CommandError

import scheduling
from scheduling import catalog, operations, testing
from scheduling.errors import HorologError
from scheduling.models import Change, Job, Run
from tests.scheduling.admin.support import Visitor, addresses, errors_of, furnish, shared_rows, url, values_in
from tests.scheduling.api.support import Caller, endpoints
from tests.scheduling.support import OPERATOR, call, end, job, start, user

pytestmark = pytest.mark.django_db(transaction=True)

INPUTS = {
    "amount": {"type": "number", "required": True, "help": "In euros."},
    "currency": {"choices": ["EUR", "USD"], "default": "EUR"},
    "notify": {"type": "boolean", "default": True},
    "day": {"type": "date"},
}


@pytest.fixture
def support():
    return user("sam", ["view_job", "run_job"])


@pytest.fixture
def refund(support):
    return job("refund", inputs=INPUTS, owner="sam")


def ways_in(support):
    def by_api(params):
        response = Caller.of(support).send("POST", "/api/jobs/refund/run", {"params": params})
        if response.status_code >= 400:
            raise HorologError(response.text)

    return {
        "command": lambda params: call(
            "jobs", "run", "refund", *(f"--param={k}={v}" for k, v in params.items())
        ),
        "api": by_api,
        "python": lambda params: scheduling.run("sam/refund", params=params),
    }


@pytest.mark.parametrize("way", ["command", "api", "python"])
def test_every_way_in_makes_the_same_checks(support, refund, way):
    start = ways_in(support)[way]
    for params, complaint in (
        ({"amount": "5", "amuont": "5"}, "amuont.*is not an input.*amount"),
        ({"amount": "12,50"}, "is not a number"),
        ({"amount": "5", "currency": "GBP"}, "is not one of EUR, USD"),
        ({"amount": "5", "day": "1.3.2027"}, "is not a date"),
        ({"notify": "no"}, "amount.*is required"),
    ):
        with pytest.raises((HorologError, CommandError), match=complaint):
            start(params)
    start({"amount": " 12.50", "notify": "no"})
    assert Run.objects.get().params == {"amount": 12.5, "currency": "EUR", "notify": False}


def test_the_form_keeps_what_was_typed_and_sent_twice_starts_one_run(support, refund):
    sam, address = Visitor(support), url("job_run", refund)
    refused = sam.submit(address, params__amount="much", params__day="2027-03-01")
    assert list(errors_of(refused)) == ["params.amount"]
    typed = values_in(refused.text) | {"params.amount": "7"}
    assert sam.post(address, typed).status_code == 302

    again = sam.post(address, typed)
    assert "was just started with these values" in again.text
    assert Run.objects.get().params == {"amount": 7, "currency": "EUR", "notify": True, "day": "2027-03-01"}
    assert sam.post(address, values_in(again.text)).status_code == 302
    assert Run.objects.count() == 2


def test_a_form_opened_after_a_run_asks_before_it_repeats_that_run_for_an_hour(clock, support, refund):
    sam, address = Visitor(support), url("job_run", refund)
    sam.submit(address, params__amount="7")
    end(start(refund))
    clock.shift(59 * 60)
    mistyped = sam.submit(address, params__amount="7,0")
    corrected = sam.post(address, values_in(mistyped.text) | {"params.amount": "7"})
    assert ("was just started" in corrected.text, Run.objects.count()) == (True, 1)
    clock.shift(2 * 60)
    sam.submit(address, params__amount="7")
    end(start(refund))
    sam.submit(address, params__amount="8")
    assert Run.objects.count() == 3


@pytest.mark.parametrize("way", ["command", "api", "python"])
def test_an_empty_text_replaces_its_default_and_a_number_keeps_its_digits(support, way):
    inputs = {"note": {"default": "Sorry"}, "other": {}, "rate": {"type": "number", "default": 1}}
    script = 'echo "[$HOROLOG_PARAM_NOTE] ${HOROLOG_PARAM_OTHER-unset} $HOROLOG_PARAM_RATE"'
    job("refund", inputs=inputs, owner="sam", shell=script)
    with pytest.raises((HorologError, CommandError), match="Give at most 15 digits"):
        ways_in(support)[way]({"rate": "12345678901234567.89"})
    ways_in(support)[way]({"note": "", "other": "", "rate": "0.00001"})
    [run] = testing.run_due()
    assert "[] unset 0.00001" in str(run.output)


def test_a_required_text_that_is_cleared_does_not_take_its_default(support):
    row = job("refund", inputs={"note": {"default": "Sorry", "required": True}}, owner="sam")
    refused = Visitor(support).submit(url("job_run", row), params__note="")
    assert "is required" in errors_of(refused)["params.note"]


def test_what_the_form_leaves_empty_is_left_to_the_jobs_before(support):
    job("extract", owner="sam")
    load = job("load", owner="sam", after=["extract"], inputs=INPUTS)
    Visitor(support).submit(url("job_run", load))
    assert Run.objects.get().params is None


def test_who_may_only_run_does_not_get_past_a_pause(support, refund):
    operations.pause(refund, OPERATOR, "audit")
    Caller.of(support)("POST", "jobs/refund/run", {"params": {"amount": 1}}, status=400)
    assert not Run.objects.exists()


def test_who_may_only_run_can_do_nothing_else_in_the_admin_or_the_api(clock):
    sam = user("sam")
    rows = [*furnish(sam, "refund"), *shared_rows()]
    catalog.define("refund", rows[0].definition.stored() | {"owner": "sam"}, OPERATOR, rows[0].pk)
    operations.resume(rows[0], OPERATOR)
    sam.user_permissions.set(sam.user_permissions.filter(codename__in=["view_job", "run_job"]))
    sam = type(sam).objects.get(pk=sam.pk)
    visitor, caller = Visitor(sam), Caller.of(sam)
    before = (Change.objects.count(), Run.objects.count(), list(Job.objects.values()))

    for address in addresses(rows):
        is_own = any(part in address for part in ("/token/", "/notification/", "/logout/"))
        if not (is_own or address == url("job_run", rows[0])):
            visitor.post(address, {"confirmed": "yes", "begin": "yes"})
    changing = [(method, path) for method, path, _ in endpoints() if method != "GET"]
    ids = {"id": rows[1].pk, "run_id": rows[1].pk, "incident_id": rows[2].pk}
    for method, path in changing:
        if not path.endswith("/jobs/{name}/run"):
            caller.send(method, re.sub(r"{(\w+)}", lambda found: str(ids.get(found[1], "refund")), path), {})
    for wish in ({"params": {"x": 1}}, {"downstream": True}, {"force": True}, {"due_at": "2027-01-01"}):
        assert caller.send("POST", "/api/jobs/refund/run", wish).status_code in (403, 422), wish

    assert len(changing) > 15
    assert (Change.objects.count(), Run.objects.count(), list(Job.objects.values())) == before
    assert caller.send("POST", "/api/jobs/refund/run").status_code < 300
