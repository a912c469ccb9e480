"""The Beats and workers, and maintenance."""

from collections.abc import Iterator
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from scheduling import access, nodes, operations
from scheduling.access.audit import Actor
from scheduling.access.users import User
from scheduling.admin.buttons import CONFIRMED, Button, Question, moment_field, reason_field
from scheduling.admin.confirmation import actor_of, seen_mark
from scheduling.admin.console import Console, Page
from scheduling.admin.lists import cell
from scheduling.db import clock
from scheduling.errors import HorologError
from scheduling.models import Drain, Maintenance, Node
from scheduling.monitoring import hosts, summaries
from scheduling.operations import maintenance
from scheduling.templatetags.horolog import badge, relative, run_url

MOST_LISTED = 200


def _drain(node: Node, actor: Actor) -> None:
    operations.drain(node.name, actor)


def _resume(node: Node, actor: Actor) -> None:
    whole_host = Drain.objects.filter(name=node.host).exists()
    operations.resume_host(node.host if whole_host else node.name, actor)


def _draining(node: Node, user: User) -> str:
    if node.role != Node.Role.WORKER:
        return "It is refused: a Beat runs no jobs, so it can be stopped at any time."
    others = {
        queue for each in nodes.alive(Node.Role.WORKER).exclude(name=node.name) for queue in each.queues
    }
    alone = sorted(set(node.queues) - others)
    stranded = f" No other worker serves {', '.join(alone)}, so those runs wait." if alone else ""
    return f"Its {hosts.running_on(node.name).count()} running run(s) go on, and it takes no more.{stranded}"


def _resuming(node: Node, user: User) -> str:
    whole_host = Drain.objects.filter(name=node.host).exists()
    return f"Every worker on {node.host} takes runs again." if whole_host else "It takes runs again."


@admin.register(Node)
class HostAdmin(Console):
    when_empty = "No Beat and no worker has reported within the last day."
    list_links = (("Maintenance", "maintenance_changelist"),)
    buttons = (
        Button("drain", "Drain", "Drained", ("change_node",), _drain, _draining),
        Button("resume", "Resume", "Resumed", ("change_node",), _resume, _resuming),
    )
    list_display = ("process", "status", "running", "serves", "release", "heard")
    ordering = ("host", "role", "name")

    def visible(self, user: User) -> QuerySet[Node]:
        return hosts.latest()

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        for row, facts in zip(rows, hosts.summaries(rows, request.user), strict=True):
            row.facts = facts

    def process(self, node: Node) -> str:
        return cell(format_html("<strong>{}</strong>", node.name), f"{node.role} on {node.host}")

    @admin.display(description="state")
    def status(self, node: Any) -> str:
        drained_by = node.facts["drained_by"]
        return cell(
            badge(node.facts["state"]),
            node.facts["problem"] or (f"drained by {drained_by}" if drained_by else ""),
        )

    def running(self, node: Any) -> str:
        return format_html_join(
            ", ",
            '<a href="{}">{}</a>',
            [(run_url(each["run"]), each["job"]) for each in node.facts["running"]],
        )

    @admin.display(description="queues")
    def serves(self, node: Node) -> str:
        return cell(", ".join(node.queues), f"{node.concurrency} at once" if node.concurrency else "")

    @admin.display(description="version")
    def release(self, node: Node) -> str:
        return node.version

    @admin.display(description="last heartbeat")
    def heard(self, node: Node) -> str:
        is_off = node.skew and abs(node.skew.total_seconds()) >= 1
        skew = f"is {clock.described(node.skew)} the database's" if node.skew and is_off else "is right"
        return cell(relative(node.seen_at), f"its clock {skew}")


class BeginForm(Question):
    reason = reason_field("The banner shows this to everyone.")
    at = moment_field("From", "By default now.", required=False)
    until = moment_field("Until", "Without an end, a person ends it.", required=False)


@admin.register(Maintenance)
class MaintenanceAdmin(Console):
    """One page, on which it is begun or ended."""

    def visible(self, user: User) -> QuerySet[Maintenance]:
        return Maintenance.objects.all()

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_view_permission(request, obj) or access.may_view(request.user, "job")

    def pages(self) -> Iterator[Page]:
        yield "", "changelist", self.page

    def page(self, request: HttpRequest) -> HttpResponse:
        current = Maintenance.current(timezone.now())
        form = BeginForm(request.POST if "begin" in request.POST else None)
        if CONFIRMED in request.POST:
            self.require(request, "change_maintenance")
            try:
                if self._carry_out(request, form):
                    return redirect(self.home_of())
            except HorologError as error:
                messages.error(request, f"Refused: {error}")
        found = maintenance.catching_up(request.user)
        context = {
            "form": form,
            "current": current,
            "shown": current and seen_mark(current),
            "is_on": current and current.covers(timezone.now()),
            "words": current and summaries.of_maintenance(current, timezone.now()),
            "found": found[:MOST_LISTED],
            "more": len(found[MOST_LISTED:]),
            "runs": sum(each.runs for each in found),
            "dropped": sum(each.dropped_by_skip for each in found),
            "sees_all": access.sees_all(request.user),
            "may_change": self.has_change_permission(request),
        }
        return self.render(request, "maintenance", "", **context)

    def _carry_out(self, request: HttpRequest, form: BeginForm) -> bool:
        if form.is_bound:
            return form.is_valid() and bool(maintenance.begin(actor_of(request), **form.cleaned_data))
        seen = request.POST.get("seen", "").partition(":")[2]
        choice = {name: name in request.POST for name in ("skip", "catch_up")}
        maintenance.end(Actor.of(request.user, "admin", seen), **choice)
        messages.success(request, "Maintenance is over.")
        return True
