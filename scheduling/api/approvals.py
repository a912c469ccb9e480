"""Requests for approval: listing and deciding them."""

from typing import Any

from ninja import Query, Router
from pydantic import Field

from scheduling.access import approvers
from scheduling.api.auth import Call
from scheduling.api.paging import Page, Paging, page
from scheduling.api.schemas import ApprovalSummary, Asked, Number, Text
from scheduling.monitoring import approvals as shown
from scheduling.operations import approvals

router = Router(tags=["approvals"])


class ApprovalDetail(ApprovalSummary):
    title: str
    runs: dict[str, Any] = Field(description="The job's keys that say what it does.")
    params: dict[str, Any] = Field(description="All that the run gets, also from the jobs before it.")
    args: list[Any]


class Decision(Asked):
    reason: Text = ""


UNEXPLAINED = Decision()


@router.get("/approvals", response=Page[ApprovalDetail])
def list_approvals(request: Call, paging: Query[Paging], decided: bool = False) -> Any:
    """The requests that wait for the caller's groups or, with `decided`, the caller's own decisions."""
    user = request.auth.user
    assert user
    rows = approvers.requests(user).select_related("run", "job__owner")
    return page(
        rows.filter(decider=user.pk) if decided else rows.waiting(),
        paging,
        lambda found: map(shown.detail, found),
    )


@router.post("/runs/{id}/approve", response=ApprovalDetail)
def approve_run(request: Call, id: Number, asked: Decision = UNEXPLAINED) -> Any:
    """Send the request's `version` as `If-Match`, to approve only what you have seen."""
    run = approvers.require_member(request.auth.user, id)
    return shown.detail(approvals.approve(run, request.auth, asked.reason))


@router.post("/runs/{id}/reject", response=ApprovalDetail)
def reject_run(request: Call, id: Number, asked: Decision = UNEXPLAINED) -> Any:
    """The run ends as skipped, and its job goes on."""
    run = approvers.require_member(request.auth.user, id)
    return shown.detail(approvals.reject(run, request.auth, asked.reason))
