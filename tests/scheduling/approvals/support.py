from django.contrib.auth.models import Group

from scheduling.access.audit import Actor
from scheduling.models import Approval, Run
from tests.scheduling import support


def member(name, permissions=(), group="finance", **fields):
    """By default an approver and nothing else."""
    user = support.user(name, permissions, **{"email": f"{name}@example.com"} | fields)
    user.groups.add(Group.objects.get_or_create(name=group)[0])
    return user


def as_user(user):
    return Actor.of(user, "admin")


def waiting():
    """The ids of the runs that are on the approvers' list."""
    return list(Approval.objects.waiting().order_by("run").values_list("run", flat=True))


def standing(run):
    return Run.objects.values_list("state", "reason").get(pk=run.pk)
