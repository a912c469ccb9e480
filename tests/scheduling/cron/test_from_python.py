from datetime import UTC, timedelta

import pytest

from scheduling import catalog, cron, operations
from scheduling.access.audit import SCHEDULER
from scheduling.errors import HorologError, InvalidError, NotFoundError
from scheduling.models import Job

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _one_connection(settings):
    settings.HOROLOG_CONNECTION_SHOP = "sqlite:////nowhere"


def test_a_job_gets_lightdbs_defaults_and_the_projects_zone(settings):
    settings.HOROLOG_TIME_ZONE = "Europe/Berlin"
    job = Job.objects.get(pk=cron.schedule("vacuum", "0 10 * * *", "VACUUM")).definition
    assert (job.sql, job.connection, job.timezone) == ("VACUUM", "shop", "Europe/Berlin")
    assert (job.mode, job.time_limit, job.stop_on_error) == ("next", 180, False)


@pytest.mark.parametrize(("zone", "utc_hour"), [("8", 2), (-10, 20), (0, 10)])
def test_a_numeric_zone_counts_eastwards(settings, zone, utc_hour):
    settings.HOROLOG_TIME_ZONE = "Asia/Tokyo"
    job = Job.objects.get(pk=cron.schedule("vacuum", "0 10 * * *", "VACUUM", "timing", zone))
    assert job.next_due_at.astimezone(UTC).hour == utc_hour


def test_the_same_name_updates_and_reactivates_and_omitted_values_revert():
    job = Job.objects.get(pk=cron.schedule("vacuum", "* * * * *", "VACUUM", "fixed", "8"))
    catalog.define("vacuum", job.definition.stored() | {"alert": "ops@example.com"})
    operations.pause(job, SCHEDULER)
    assert cron.schedule("vacuum", "FREQ=DAILY", "ANALYZE") == job.pk
    job.refresh_from_db()
    new = job.definition
    assert (job.state, new.sql, new.mode, new.timezone) == ("active", "ANALYZE", "next", "UTC")
    assert new.alert == ("ops@example.com",)


def test_single_with_six_stars_is_due_now():
    job = Job.objects.get(pk=cron.schedule("once", "* * * * * *", "VACUUM", mode="single"))
    assert job.next_due_at - job.created_at <= timedelta(seconds=1)


def test_unnamed_jobs_are_distinct_and_go_by_id():
    first, second = (cron.schedule("30 3 * * 6", "VACUUM") for _ in range(2))
    assert cron.unschedule(first) is True
    assert [job.pk for job in Job.objects.filter(retired_at=None)] == [second]
    with pytest.raises(NotFoundError):
        cron.unschedule(first)


def test_names_are_per_owner(admin_user):
    ours, theirs = (cron.schedule("vacuum", "@daily", "VACUUM", owner=owner) for owner in (None, "admin"))
    with pytest.raises(NotFoundError):
        cron.unschedule(ours, owner="admin")
    cron.unschedule("vacuum")
    assert [job.pk for job in Job.objects.filter(retired_at=None)] == [theirs]
    assert cron.schedule("vacuum", "@daily", "VACUUM") == ours


def test_mistakes_are_explained_and_change_nothing(settings):
    backup = catalog.define("backup", {"shell": "true"})
    with pytest.raises(HorologError, match="backup is a shell job"):
        cron.schedule("backup", "@daily", "VACUUM")
    with pytest.raises(InvalidError, match="mode"):
        cron.schedule("vacuum", "@daily", "VACUUM", "soon")
    settings.HOROLOG_CONNECTION_CRM = "sqlite:////nowhere"
    with pytest.raises(HorologError, match="one of crm, shop"):
        cron.schedule("vacuum", "@daily", "VACUUM")
    assert list(Job.objects.all()) == [backup]
