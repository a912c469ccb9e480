"""What every page tells an approver."""

from django import template

from scheduling.access import approvers
from scheduling.access.users import User
from scheduling.models import Approval

register = template.Library()

MOST_COUNTED = 1000


@register.simple_tag
def waiting_approvals(user: User) -> int | None:
    """How many runs wait for the user's groups. None if the user is no approver."""
    if not approvers.is_or_was_one(user):
        return None
    theirs = Approval.objects.waiting().filter(job__in=approvers.links_of(user).values("job"))
    return theirs[:MOST_COUNTED].count()
