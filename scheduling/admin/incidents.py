"""Incidents, and whether the alerts about them arrived."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from scheduling import access
from scheduling.admin.console import Console
from scheduling.admin.lists import Choice, belonging_to, cell, one_of
from scheduling.models import Alert, Incident
from scheduling.templatetags.horolog import badge, clock, page_url, relative, span


class Open(Choice):
    title, parameter_name = "state", "state"

    def options(self, user: Any) -> dict[str, tuple[str, Q]]:
        return {"open": ("Open", Q(closed_at=None)), "closed": ("Closed", Q(closed_at__isnull=False))}


@admin.register(Incident)
class IncidentAdmin(Console):
    template = "incident"
    when_empty = "There has been no incident."
    list_display = ("incident", "subject", "status", "opened", "sent")
    list_filter = (belonging_to("job", access.jobs), Open, one_of("kind", Incident.Kind.choices))
    ordering = ("-pk",)

    def visible(self, user: Any) -> QuerySet[Incident]:
        return access.of_jobs(Incident.objects.prefetch_related("job"), user)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        states = set(Alert.objects.filter(incident__in=rows).values_list("incident", "state"))
        for incident in rows:
            incident.alert_states = sorted(state for key, state in states if key == incident.pk)

    def incident(self, incident: Incident) -> str:
        return format_html(
            '<a href="{}"><strong>{}</strong></a>', page_url(incident), incident.get_kind_display()
        )

    def subject(self, incident: Incident) -> str:
        job = incident.job
        return format_html('<a href="{}">{}</a>', page_url(job), job.name) if job else incident.key

    @admin.display(description="state")
    def status(self, incident: Incident) -> str:
        length = span((incident.closed_at or timezone.now()) - incident.opened_at)
        return (
            cell(badge("closed"), f"after {length}")
            if incident.closed_at
            else cell(badge("open"), f"for {length}")
        )

    def opened(self, incident: Incident) -> str:
        return cell(relative(incident.opened_at), clock(incident.opened_at))

    @admin.display(description="alerts")
    def sent(self, incident: Any) -> str:
        return (
            format_html_join(" ", "{}", [(badge(state),) for state in incident.alert_states])
            or "nobody to tell"
        )

    def facts(self, request: HttpRequest, row: Incident) -> dict[str, Any]:
        return {"state": self.status(row), "subject": self.subject(row), "alerts": row.alerts.order_by("pk")}
