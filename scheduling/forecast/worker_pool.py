"""The workers that are there now, and the messages that wait for them during a simulation."""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import count

from scheduling import nodes
from scheduling.engine import Delivery
from scheduling.models import Drain, Job, Node, Run


@dataclass
class Worker:
    queues: list[str]
    free: int


class WorkerPool:
    def __init__(self) -> None:
        drained = set(Drain.objects.values_list("name", flat=True))
        present = list(nodes.present().filter(role=Node.Role.WORKER).order_by("name"))
        working = [node for node in present if not (node.problem or drained & {node.name, node.host})]
        self.by_name = {node.name: Worker(node.queues, node.concurrency) for node in working}
        served = {queue for node in working for queue in node.queues}
        #: The queues all of whose workers are drained or unable to work.
        self.halted = {queue for node in present for queue in node.queues} - served
        #: The queues that have no worker at all, and for which one with room for every run was assumed.
        self.assumed: set[str] = set()
        #: Whether a missing worker is trouble. In a new installation none may have been started yet.
        self.has_had_workers = Node.objects.filter(role=Node.Role.WORKER).exists()
        self._messages: dict[str, list[tuple[bool, int, Run]]] = defaultdict(list)
        self._numbers = count()

    def send(self, run: Run, job: Job, now: datetime) -> None:
        if run.queue not in self.halted:
            message = (Delivery.of(run, job, now).gives_way, next(self._numbers), run)
            heapq.heappush(self._messages[run.queue], message)

    def take(self) -> tuple[Run, Worker] | None:
        """Remove the first message for which a worker has room."""
        for _, queue in sorted(
            (messages[0], queue) for queue, messages in self._messages.items() if messages
        ):
            if worker := self._free_worker(queue):
                return heapq.heappop(self._messages[queue])[-1], worker
        return None

    def next_for(self, worker: Worker) -> list[Run]:
        """The runs that wait for this worker to get room, and are first in their queues."""
        return (
            [] if worker.free > 0 else [each[-1] for key in worker.queues for each in self._messages[key][:1]]
        )

    def _free_worker(self, queue: str) -> Worker | None:
        serving = [worker for worker in self.by_name.values() if queue in worker.queues]
        if not serving:
            self.assumed.add(queue)
            return Worker([queue], 1)
        return next((worker for worker in serving if worker.free > 0), None)
