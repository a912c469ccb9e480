"""Drain workers, and let them take runs again. A name is a worker's Celery name, or a host's."""

from scheduling import access, nodes
from scheduling.access import audit
from scheduling.access.audit import Actor
from scheduling.db import clock, sql
from scheduling.errors import HorologError, NotFoundError, suggestion
from scheduling.models import Drain, Node
from scheduling.monitoring import hosts


def drain(name: str, actor: Actor) -> str:
    """Have these workers finish their runs and take none, also after a restart. Says which runs wait then."""
    access.require(actor, "change_node")
    _require_known(name)
    with sql.atomic():
        if Drain.objects.get_or_create(name=name, defaults={"by": actor.name, "at": clock.now()})[1]:
            audit.record(actor, "drained", ("host", name), clock.now()).save()
    workers = [each for each in nodes.alive(Node.Role.WORKER) if not Drain.objects.of(each.name, each.host)]
    unserved = {queue for each in hosts.workers_named(name) for queue in each.queues}
    unserved.difference_update(queue for each in workers for queue in each.queues)
    return f"No other worker serves {', '.join(sorted(unserved))}, so those runs wait." if unserved else ""


def resume_host(name: str, actor: Actor) -> None:
    """Undo the drain of this name and, for a host, those of its workers."""
    access.require(actor, "change_node")
    _require_known(name)
    workers = list(hosts.workers_named(name))
    if whole := Drain.objects.filter(name__in=[each.host for each in workers]).exclude(name=name).first():
        raise HorologError(f"The whole host {whole.name} is drained. Resume that.")
    with sql.atomic():
        if Drain.objects.filter(name__in=[name, *(each.name for each in workers)]).delete()[0]:
            audit.record(actor, "resumed", ("host", name), clock.now()).save()


def _require_known(name: str) -> None:
    known = {
        each
        for pair in Node.objects.filter(role=Node.Role.WORKER).values_list("name", "host")
        for each in pair
    }
    known.update(Drain.objects.values_list("name", flat=True))
    if name not in known:
        raise NotFoundError(f"No worker and no worker's host is called {name!r}.{suggestion(name, known)}")
