"""Which jobs, chains, runs, orders and changes a user sees."""

from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet

from scheduling.errors import NotFoundError, suggestion
from scheduling.models import Chain, Change, Job, Order, Run

M = TypeVar("M", bound=Model)
OwnedT = TypeVar("OwnedT", Job, Chain)


def sees_all(user: Any) -> bool:
    """`None` stands for the command line and for Python code, which can read the database anyway."""
    return user is None or bool(user.is_active and user.is_superuser)


def owned(model: type[OwnedT], user: Any) -> QuerySet[OwnedT]:
    if sees_all(user):
        return model.objects.all()
    if not user.is_active:
        return model.objects.none()
    shared = model.objects.filter(groups__in=user.groups.all()).values("pk")
    # With an OR, PostgreSQL reckons that half of all rows match, and reads every run to find one owner's.
    return model.objects.filter(pk__in=model.objects.filter(owner=user).values("pk").union(shared, all=True))


def jobs(user: Any) -> QuerySet[Job]:
    return owned(Job, user)


def chains(user: Any) -> QuerySet[Chain]:
    return owned(Chain, user)


def of_jobs(rows: QuerySet[M], user: Any, path: str = "job") -> QuerySet[M]:
    """Those of `rows` that belong, by `path`, to a job that the user sees."""
    return rows if sees_all(user) else rows.filter(**{f"{path}__in": jobs(user).values("pk")})


def runs(user: Any) -> QuerySet[Run]:
    return of_jobs(Run.objects.all(), user)


def orders(user: Any) -> QuerySet[Order]:
    return Order.objects.all() if sees_all(user) else Order.objects.filter(chain__in=chains(user))


def changes(user: Any) -> QuerySet[Change]:
    if sees_all(user):
        return Change.objects.all()
    return Change.objects.filter(Q(job__in=jobs(user)) | Q(chain__in=chains(user)))


def find(rows: QuerySet[OwnedT], name: str) -> OwnedT:
    """The job or chain called `name` or `owner/name`; `/name` is the one without an owner."""
    owner, slash, bare = name.rpartition("/")
    found = [row for row in rows.filter(name=bare) if not slash or (row.definition.owner or "") == owner]
    found = [row for row in found if not getattr(row, "retired_at", None)] or found
    noun = rows.model._meta.verbose_name
    if not found:
        known = rows.values_list("name", flat=True)[:5000]
        raise NotFoundError(f"There is no {noun} {name!r}.{suggestion(bare, set(known))}")
    if len(found) > 1:
        choices = " or ".join(f"{row.definition.owner or ''}/{bare}" for row in found)
        raise NotFoundError(f"More than one {noun} is called {name!r}. Write {choices}.")
    return found[0]


def mention(chain: Chain, user: Any) -> str:
    """A job can be shared although its chain is not."""
    is_seen = chains(user).filter(pk=chain.pk).exists()
    return f"the chain {chain.name}" if is_seen else "a chain that is not shared with you"


def is_shared_as_widely(job: Job, other: Job) -> bool:
    return set(job.definition.groups) >= set(other.definition.groups)
