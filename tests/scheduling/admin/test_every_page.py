"""What must hold on every page, checked by walking the URLconf so that no page can be forgotten."""

import re

import pytest
import time_machine
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Group, User
from django.db import connection
from django.test import Client, RequestFactory
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.html import escape

from scheduling import catalog
from scheduling.access.audit import Actor
from scheduling.definitions import Bundle, ClassDefinition, Entry
from scheduling.models import Change, Grant, Job, Maintenance, ProcessClass, revision
from tests.scheduling.admin.support import (
    Visitor,
    addresses,
    autocompletes,
    consoles,
    everything,
    furnish,
    shared_rows,
    staff,
    undone,
    url,
)

SECRET = "zebracorn"
MARKUP = "<img src=x onerror=\"alert('x')\">"
USES_SHARED = {"process_class": "heavy", "locks": ["ledger"], "schedule": "FREQ=HOURLY; EXCLUDE=closed"}


@pytest.fixture
def shared(db):
    return shared_rows()


def ours(rows):
    return ["/admin/", *(address for address in addresses(rows) if address.startswith("/admin/scheduling/"))]


def lists():
    return [console for console in consoles() if console.model is not Maintenance]


def probes(visitor, rows):
    """Each request as its address and, if it is a POST, its data."""
    answers = {"confirmed": "yes", "step": SECRET, "job": SECRET[:-1], "kind": "trigger", "name": "key"}
    for address in addresses(rows):
        yield address, None
        if address.startswith("/admin/scheduling/"):
            yield address, answers
    yield from ((address, None) for address in autocompletes(SECRET[:5]))
    by_name = {row._meta.model_name: row for row in rows}
    yield f"{url('job_preview')}?job={by_name['job'].pk}", {"schedule": "every 5m"}
    yield f"{url('order_add')}?chain={by_name['chain'].pk}", None
    yield url("order_add"), {"chain": by_name["chain"].pk}
    yield f"{url('processclass_changelist')}?jobs__id={by_name['job'].pk}", None

    request = RequestFactory().get("/")
    request.user = visitor.user
    for console in lists():
        listing, row = url(f"{console.opts.model_name}_changelist"), by_name[console.opts.model_name]
        yield f"{listing}?q={SECRET[:5]}", None
        yield f"{listing}?q={row.pk}&_facets=1&all=", None
        for offered in console.list_filter:
            values = list(offered(request, {}, console.model, console).options(visitor.user))
            related = by_name.get(offered.parameter_name.replace("_", "").removesuffix("s"))
            for value in [*values, *([related.pk] if related else [])]:
                yield f"{listing}?{offered.parameter_name}={value}", None
        for action in console.get_actions(request):
            yield listing, {"action": action, "_selected_action": row.pk, "index": 0}
            yield listing, {"action": action, "_selected_action": row.pk} | answers
            yield listing, {"action": action, "_selected_action": row.pk, "select_across": 1}


def outcome(visitor, address, data):
    with undone():
        visitor.cookies.pop("messages", None)
        response = visitor.get(address) if data is None else visitor.post(address, data)
        said = [str(message) for message in response.wsgi_request._messages]
    page = re.sub(r'name="csrfmiddlewaretoken" value="\w+"', "", response.text)
    return response.status_code, response.get("Location"), said, page


def test_a_second_user_sees_the_same_whether_or_not_the_first_has_jobs(shared):
    """Comparing whole answers finds counts and hints too, where searching for a name would not."""
    alice, bob = staff("alice"), Visitor(staff("bob"))
    with time_machine.travel(timezone.now(), tick=False):
        Grant.objects.get().group.user_set.add(bob.user)
        furnish(bob.user, "mine", **USES_SHARED)
        with undone():
            asked = list(probes(bob, [*furnish(alice, SECRET, **USES_SHARED), *shared, alice]))
            beside_hers = [outcome(bob, *probe) for probe in asked]
        alone = [outcome(bob, *probe) for probe in asked]

    assert len(asked) > 300
    assert sum("mine" in found[3] for found in alone) > 100
    differing = [probe for probe, one, other in zip(asked, beside_hers, alone, strict=True) if one != other]
    # Whoever may delete users is told that one owns something, but not what.
    assert differing == [(f"/admin/auth/user/{alice.pk}/delete/", None)]
    assert SECRET not in beside_hers[asked.index(differing[0])][3]


def test_a_group_member_sees_a_shared_job_and_its_runs(shared):
    alice, bob = staff("alice"), Visitor(staff("bob"))
    job, run, *_ = furnish(alice, SECRET, groups=["team"])
    assert bob.get(url("job_change", job)).status_code == 404
    Group.objects.get().user_set.add(bob.user)
    assert SECRET in bob.read(url("job_change", job))
    assert SECRET in bob.read(url("run_change", run))


def test_markup_stays_text_and_looking_changes_nothing(root, shared):
    named = Bundle(classes=[Entry.read(ClassDefinition, MARKUP, {"queue": "q"}, source=MARKUP)])
    catalog.apply(named, Actor(MARKUP, "file"))
    Group.objects.update(name=MARKUP)
    rows = [*furnish(root.user, MARKUP, process_class=MARKUP), *shared, ProcessClass.objects.get(name=MARKUP)]
    previewing = {
        url(f"{each.opts.model_name}_{button.name}", row)
        for each in consoles()
        for button in each.buttons
        for row in rows
        if isinstance(row, each.model)
    }
    with CaptureQueriesContext(connection) as queries:
        pages = {address: root.get(address) for address in ours(rows) if address not in previewing}
    assert {query["sql"].split()[0] for query in queries} - {"DECLARE"} == {"SELECT"}
    before = everything()
    pages |= {address: root.get(address) for address in previewing}
    assert everything() == before
    assert {page.status_code for page in pages.values()} == {200}

    pages["preview"] = root.post(url("job_preview"), {"schedule": MARKUP})
    pages["form"] = root.submit(url("job_add"), name=MARKUP, shell=MARKUP, timeout=MARKUP, params=MARKUP)
    pages["message"] = root.post(url("job_resume", rows[0]), follow=True)
    pages["bulk"] = root.post(url("job_changelist"), {"action": "pause", "_selected_action": rows[0].pk})
    pages["secret"] = root.submit(url("token_add"), name=MARKUP)
    assert pages.pop(url("run_output", rows[1]))["Content-Type"].startswith("text/plain")
    assert [address for address, page in pages.items() if "<img src=x" in page.text] == []
    assert sum(escape(MARKUP)[:12] in page.text for page in pages.values()) > 40


def test_no_page_makes_more_queries_for_more_jobs(shared):
    visitor = Visitor(staff("alice"))
    Group.objects.get().user_set.add(visitor.user)
    rows = [*furnish(visitor.user, "first", **USES_SHARED), *shared]

    def count(address):
        revision._cache.clear()
        with CaptureQueriesContext(connection) as queries:
            visitor.get(address)
        return len(queries)

    few = {address: count(address) for address in ours(rows) if address != url("job_forecast")}
    for number in range(3):
        furnish(visitor.user, f"job {number}", **USES_SHARED)
    assert {address: many for address, before in few.items() if (many := count(address)) > before} == {}


def test_every_list_opens_when_there_is_nothing(root):
    assert "Nothing is running." in root.read("/admin/")
    for console in lists():
        assert escape(console.when_empty) in root.read(url(f"{console.opts.model_name}_changelist"))


def test_one_who_may_only_view_can_change_nothing(shared):
    views = [f"view_{console.opts.model_name}" for console in consoles()]
    viewer = Visitor(staff("alice"))
    rows = [*furnish(viewer.user, SECRET), *shared]
    User.objects.get().user_permissions.set(viewer.user.user_permissions.filter(codename__in=views))
    own = ("/token/", "/notification/")
    changes = Change.objects.count()
    for address in ours(rows):
        if not any(part in address for part in own):
            assert viewer.post(address, {"confirmed": "yes"}).status_code in (200, 403), address
    assert viewer.post(url("job_resume", rows[0])).status_code == 403
    assert "Resume<" not in viewer.read(url("job_change", rows[0]))
    viewer.post(url("job_changelist"), {"action": "resume", "_selected_action": rows[0].pk, "index": 0})
    assert (Change.objects.count(), LogEntry.objects.count()) == (changes, 0)


def test_staff_without_a_permission_get_only_their_inbox_and_strangers_the_login(shared):
    nobody = Visitor(staff("alice"))
    rows = [*furnish(nobody.user, SECRET), *shared]
    nobody.user.user_permissions.clear()
    assert SECRET not in nobody.read("/admin/")
    for address in ours(rows)[1:]:
        assert nobody.get(address).status_code in (403, 404) or "/notification/" in address
        assert Client().post(address).url.startswith("/admin/login/")


def test_an_action_on_many_rows_keeps_the_order_of_locks_with_atomic_requests(root, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    jobs = [catalog.define(name, {"shell": "true"}) for name in "ba"]
    chosen = {"action": "pause", "_selected_action": [job.pk for job in jobs], "confirmed": "yes"}
    root.post(url("job_changelist"), chosen)
    assert list(Job.objects.values_list("state", flat=True)) == ["paused", "paused"]
