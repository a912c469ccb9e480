"""The operator's console.

It reads through `access`, and writes only by calling an operation or the catalog. Django imports this module
in every process of a project with the admin, so a model's pages are loaded when the site first uses them.
"""

from functools import partial
from typing import Any

from django.contrib import admin
from django.db.models import Model
from django.utils.functional import SimpleLazyObject

from scheduling import models
from scheduling.loading import Deferred

CONSOLES: dict[type[Model], str] = {
    models.Approval: "approvals.ApprovalAdmin",
    models.Change: "changes.ChangeAdmin",
    models.Gap: "gaps.GapAdmin",
    models.Grant: "grants.GrantAdmin",
    models.Node: "hosts.HostAdmin",
    models.Maintenance: "hosts.MaintenanceAdmin",
    models.Notification: "inbox.InboxAdmin",
    models.Incident: "incidents.IncidentAdmin",
    models.Job: "jobs.JobAdmin",
    models.Chain: "orders.ChainAdmin",
    models.Order: "orders.OrderAdmin",
    models.ProcessClass: "resources.ClassAdmin",
    models.Lock: "resources.LockAdmin",
    models.Calendar: "resources.CalendarAdmin",
    models.Run: "runs.RunAdmin",
    models.Token: "tokens.TokenAdmin",
}


def _on_first_use(path: str) -> Any:
    """Stands for the class of a console, which the site calls with the model and itself."""
    return lambda model, site: SimpleLazyObject(partial(Deferred(f"{__name__}.{path}"), model, site))


for model, path in CONSOLES.items():
    admin.site.register(model, _on_first_use(path))
