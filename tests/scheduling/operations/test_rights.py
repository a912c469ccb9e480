"""No operation does more for a user than that user may do."""

import pytest
from django.contrib.auth.models import Group

from scheduling import catalog, operations
from scheduling.access.audit import Actor
from scheduling.errors import ForbiddenError
from scheduling.models import Alert, Run
from scheduling.operations import tokens
from tests.scheduling.admin.support import Visitor, url
from tests.scheduling.support import OPERATOR, end, job, run_once, start, user

pytestmark = pytest.mark.usefixtures("clock")


@pytest.mark.parametrize("halt", ["pause", "stop"])
def test_runs_that_a_trigger_key_queued_do_not_pass_a_later_pause_or_stop(halt):
    key, _ = tokens.issue("trigger", "hook", OPERATOR, job=(backup := job()))
    _, waiting = (tokens.trigger(key) for _ in range(2))
    running = start(backup)
    if halt == "pause":
        operations.pause(backup, OPERATOR)
    end(running, "succeeded" if halt == "pause" else "failed")
    assert Run.objects.get(pk=waiting.pk).state == "skipped"


def test_running_again_shows_and_keeps_the_values_and_takes_the_right_to_set_them():
    clerk = user("clerk", ["change_job", "view_run"])
    clerk.groups.add(Group.objects.create(name="team"))
    operations.run_now(backup := job(groups="team"), OPERATOR, params={"target": "production"})
    first = end(start(backup))
    with pytest.raises(ForbiddenError, match="only with its own parameters"):
        operations.run_again(first, Actor.of(clerk, "api"))

    Run.objects.update(args=[7])
    root = Visitor(user("root", is_superuser=True))
    asked = root.post(url("run_again", first)).text
    assert ("production" in asked, "[7]" in asked, Run.objects.count()) == (True, True, 1)
    root.submit(url("run_again", first))
    assert Run.objects.values_list("params", "args").latest("pk") == ({"target": "production"}, [7])


@pytest.mark.parametrize("may_read", [False, True])
def test_an_alert_quotes_output_only_for_those_whom_a_reader_of_it_chose(settings, may_read):
    settings.HOROLOG_ALERTS = "ops@example.com"
    permissions = ["change_job", "define_shell_job", *(["view_run"] if may_read else [])]
    editor = user("editor", permissions, email="editor@example.com")
    editor.groups.add(Group.objects.create(name="team"))
    shared = job("shared", groups="team")
    keys = {"shell": "true", "groups": "team", "alert": editor.email}
    catalog.define("shared", keys, Actor.of(editor, "api"), id=shared.pk)
    catalog.define("shared", keys | {"alert": [editor.email, "boss@example.com"]}, OPERATOR, id=shared.pk)
    for each in (shared, job("own", owner="editor")):
        run_once(each, "failed", message="Exit status 1. the salaries", log="the salaries")
    quoting = Alert.objects.filter(body__contains="the salaries").values_list("recipient", flat=True)
    assert (list(quoting).count(editor.email), list(quoting).count("ops@example.com")) == (2 * may_read, 2)
    assert ("boss@example.com" in quoting, Alert.objects.count()) == (True, 5)
