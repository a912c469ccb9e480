"""Finds the requests from SQL that are not being met."""

from collections.abc import Iterator
from datetime import datetime

from scheduling.models import CronDatabase, CronRow, Incident
from scheduling.monitoring.installation import finding

#: Any user of a database can make refused rows. Further ones get their incidents as these are mended.
MOST_REFUSALS = 100


def findings(now: datetime) -> Iterator[Incident]:
    for database in CronDatabase.objects.exclude(problem=""):
        message = f"Beat cannot take requests from cron.job or write outcomes. {database.problem}"
        yield finding(Incident.Kind.CRON, database.connection, message, now)
    for row in CronRow.objects.exclude(refusal="").select_related("database").order_by("pk")[:MOST_REFUSALS]:
        yield finding(Incident.Kind.CRON, f"{row.database.connection}, job {row.jobid}", row.refusal, now)
