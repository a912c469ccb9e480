"""Plays the coming hours through in memory, with the planner's rules and the real gates. It stores nothing.

Every run is taken to succeed, after its job's usual duration.
"""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import count
from typing import Any

from django.db.models import Model

from scheduling import engine
from scheduling.engine import Gates, Holder, Transaction, Upstream, Upstreams, slots, turns
from scheduling.models import Job, JobState, Line, Lock, Node, Reason, Run, RunState, Trigger
from scheduling.models.outcomes import Outcome, replaced
from scheduling.models.states import WAITING
from scheduling.monitoring import stats
from scheduling.timetables import Starts, Timetables, starts
from scheduling.timetables.starts import Start

#: The ids of runs that do not exist yet. They are above all real ones, as lines go by ids.
FIRST_ID = 2**62
NO_WORKER = "worker"
#: The order of what happens at one instant.
END, WAKE, DUE = range(3)


@dataclass
class _Worker:
    queues: Sequence[str]
    free: float


class _Unstored(Transaction):
    def __init__(self, now: datetime) -> None:
        super().__init__(now)
        self._ids = count(FIRST_ID)

    def add(self, row: Any) -> Any:
        row.id = next(self._ids)
        return row

    def set(self, row: Model, **values: Any) -> None:
        vars(row).update(values)

    def send(self, run: Run, job: Job) -> None:
        pass


class _RehearsedUpstreams(Upstreams):
    """Sees the rehearsal's runs in place of the stored ones."""

    def __init__(self, now: datetime, runs: Mapping[tuple[int, datetime], Run]) -> None:
        super().__init__()
        self._now, self._runs = now, runs

    def latest_runs(self, job_ids: list[int], due: datetime, is_scheduled: bool) -> dict[int, Run]:
        stored = super().latest_runs(job_ids, due, is_scheduled) if due <= self._now else {}
        return stored | {key: self._runs[key, due] for key in job_ids if (key, due) in self._runs}

    def of(self, run: Run, job: Job) -> list[Upstream]:
        self.forget()
        found = super().of(run, job)
        return [
            each._replace(run=each.run and self._runs.get((each.run.job_id, each.run.due_at), each.run))
            for each in found
        ]


class Rehearsal:
    """After `play`, `runs` have their expected times, and `waits` the last thing that each waited for."""

    def __init__(
        self, jobs: Mapping[int, Job], workers: Sequence[Node], now: datetime, until: datetime
    ) -> None:
        self.jobs, self.until = jobs, until
        self.runs: list[Run] = []
        self.waits: dict[int, str] = {}
        #: The queues for which a worker with room for all is assumed.
        self.unserved: set[str] = set()
        self.duration_of = cache(stats.usual_duration)
        self._tx, self._timetables = _Unstored(now), Timetables()
        self._latest: dict[tuple[int, datetime], Run] = {}
        self.gates = Gates([], now)
        self.gates.slots.max_shared = dict(Lock.objects.values_list("name", "max_shared"))
        self.gates.upstreams = _RehearsedUpstreams(now, self._latest)
        self.gates.maintenance.current = self._timetables.maintenance or self.gates.maintenance.current
        self._workers = {node.name: _Worker(node.queues, node.concurrency) for node in workers}
        self._events: list[tuple[datetime, int, int, Callable[[], None]]] = []
        self._numbers = count()
        self._lines: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._queues: dict[str, deque[Run]] = defaultdict(deque)
        self._awaiting: dict[int, list[Run]] = defaultdict(list)
        #: Each job's runs whose time has come, and which have no place.
        self._backlog: dict[int, dict[int, Run]] = defaultdict(dict)
        self._repeats: Counter[int] = Counter()

    def play(self, live: Sequence[Run]) -> None:
        for run in live:
            self._adopt(run)
        for job in self.jobs.values():
            coming = Starts.of(job, self._timetables)
            self._expect(job, coming.scheduled())
            self._set_timer(job, coming.repeats_at)
            self._end_pause(job)
        if (held := self.gates.maintenance.current) and held.ends_at:
            self._at(held.ends_at, WAKE, partial(self._serve, Line.of_maintenance()))
        while self._events:
            moment, _, _, work = heapq.heappop(self._events)
            self._tx.now = max(self._tx.now, moment)
            work()
            self._serve_freed_lines()
            self._dispatch()

    def _serve_freed_lines(self) -> None:
        while self._tx.freed_lines:
            self._serve(self._tx.freed_lines.pop())

    def _at(self, moment: datetime, order: int, work: Callable[[], None]) -> None:
        heapq.heappush(self._events, (moment, order, next(self._numbers), work))

    def _adopt(self, run: Run) -> None:
        """Take a live run as it stands. One that `min_tasks` keeps going holds its slots throughout."""
        self._note(run)
        self.gates.slots.note(run)
        if run.state != RunState.RUNNING:
            self._at(self._tx.now, END, partial(self._consider, run, False))
            return
        if worker := self._workers.get(run.worker):
            worker.free -= 1
        if run.trigger != Trigger.MIN_TASKS:
            self._expect_end(run, worker)

    def _note(self, run: Run) -> None:
        self.runs.append(run)
        self._latest[run.job_id, run.due_at] = run
        if run.expires_at:
            self._at(run.expires_at + timedelta(microseconds=1), WAKE, partial(self._consider, run, False))

    def _end_pause(self, job: Job) -> None:
        """Have a pause end at its time. The due times within it were never offered."""

        def resume() -> None:
            job.state, job.process_class.paused = JobState.ACTIVE, False
            for run in list(self._backlog[job.pk].values()):
                self._consider(run, False)

        if job.is_inactive and (moment := starts.resumes_at(job)):
            job.process_class = copy(job.process_class)
            self._at(moment, END, resume)

    def _expect(self, job: Job, coming: Iterator[Start]) -> None:
        if (start := next(coming, None)) and start.due_at <= self.until:
            self._at(start.due_at, DUE, partial(self._offer, job, start.due_at, coming))

    def _offer(self, job: Job, due: datetime, coming: Iterator[Start]) -> None:
        """Do with a due time what the planner would."""
        self._expect(job, coming)
        definition, now, held = job.definition, self._tx.now, self.gates.maintenance.current
        waits_its_turn = engine.waits_at_the_cap(definition, bool(held and held.covers(now)))
        places, backlog = self.gates.slots.places[job.pk], self._backlog[job.pk]
        waiting = [run for run in places if run.state in WAITING]
        for run in () if waits_its_turn else [*waiting, *backlog.values()]:
            if run.trigger == Trigger.SCHEDULE and self._gives_way(run, job):
                self._end(run, replaced(run.message))
        load = turns.Load(
            definition, turns.own(self.gates.slots.places[job.pk]), len(turns.own(backlog.values()))
        )
        times = engine.times_of(job, due)
        self._note(run := self._tx.create(job, Trigger.SCHEDULE, priority=load.priority, **times))
        if load.has_room(times["not_before"], waits_its_turn, now):
            self._consider(run, not load.backlog)
        else:
            self._end(run, slots.backlog_full(job) if waits_its_turn else slots.at_cap(job, None))

    def _gives_way(self, run: Run, job: Job) -> bool:
        if run.reason == Reason.AFTER:
            return not self.gates.upstreams.will_be_released(run, job)
        return job.definition.prefers_newer_due_time

    def _set_timer(self, job: Job, moment: datetime | None) -> None:
        def repeat(number: int) -> None:
            is_idle = not (self.gates.slots.places[job.pk] or self._backlog[job.pk])
            if number == self._repeats[job.pk] and is_idle:
                self._note(run := self._tx.create(job, Trigger.REPEAT, self._tx.now))
                self._consider(run, True)

        if moment and moment <= self.until:
            self._repeats[job.pk] += 1
            self._at(moment, DUE, partial(repeat, self._repeats[job.pk]))

    def _consider(self, run: Run, first_in_line: bool) -> None:
        """Put a run before the gates, and keep it where they send it."""
        if run.state not in WAITING:
            return
        job, tx, former_line = self.jobs[run.job_id], self._tx, run.line
        is_first = first_in_line or not self._head(Line.of_job(job.pk))
        verdict = self.gates.verdict(run, job, tx.now, is_first)
        if isinstance(verdict, Outcome):
            self._end(run, verdict)
            return
        self.gates.slots.forget(run)
        if verdict:
            tx.keep_waiting(run, job, verdict)
            self.waits[run.pk] = verdict.reason
            if verdict.line and verdict.line != former_line:
                heapq.heappush(self._lines[run.line], (run.placed_at or tx.now, -run.priority, run.pk, run))
            if verdict.until:
                self._at(verdict.until, WAKE, partial(self._consider, run, False))
            if verdict.awaited[0]:
                self._awaiting[verdict.awaited[0]].append(run)
        else:
            tx.queue(run, job)
            self._queues[run.queue].append(run)
        self._count(run)

    def _count(self, run: Run) -> None:
        self.gates.slots.note(run)
        self._backlog[run.job_id].pop(run.pk, None)
        if run.state == RunState.PENDING and not run.placed_at and run.reason != Reason.DELAY:
            self._backlog[run.job_id][run.pk] = run

    def _head(self, line: str) -> Run | None:
        waiting = self._lines.get(line)
        while waiting and waiting[0][-1].line != line:
            heapq.heappop(waiting)
        return waiting[0][-1] if waiting else None

    def _serve(self, line: Line) -> None:
        while head := self._head(line):
            self._consider(head, True)
            if head.line == line:
                return

    def _dispatch(self) -> None:
        for queue, waiting in self._queues.items():
            while waiting and (waiting[0].state != RunState.QUEUED or (worker := self._free_worker(queue))):
                if (run := waiting.popleft()).state == RunState.QUEUED and worker:
                    self._start(run, worker)

    def _free_worker(self, queue: str) -> _Worker | None:
        serving = [worker for worker in self._workers.values() if queue in worker.queues]
        if not serving:
            self.unserved.add(queue)
            return _Worker([queue], 1)
        return next((worker for worker in serving if worker.free > 0), None)

    def _start(self, run: Run, worker: _Worker) -> None:
        job, now = self.jobs[run.job_id], self._tx.now
        if (
            run.placed_at
            and run.placed_at < now
            and self.waits.get(run.pk) not in (Reason.LOCK, Reason.MAX_PROCESSES)
        ):
            self.waits[run.pk] = NO_WORKER
        if self.gates.verdict(run, job, now):  # as at the claim: a window may have closed
            self._consider(run, True)
            return
        worker.free -= 1
        self._tx.start(run, Holder("", ""))
        if run.trigger != Trigger.MIN_TASKS:
            self._expect_end(run, worker)

    def _expect_end(self, run: Run, worker: _Worker | None) -> None:
        def succeed() -> None:
            if worker:
                worker.free += 1
            self._end(run, Outcome(RunState.SUCCEEDED))
            self._set_timer(job, starts.of_repeat(job.definition, self._tx.now))
            self._serve_freed_lines()  # a follower joins the end of a line
            for follower in self._awaiting.pop(job.pk, ()):
                self._consider(follower, False)

        job = self.jobs[run.job_id]
        assert run.started_at
        self._at(run.started_at + (self.duration_of(job) or timedelta()), END, succeed)

    def _end(self, run: Run, outcome: Outcome) -> None:
        self.gates.slots.forget(run)
        self._tx.end(run, self.jobs[run.job_id], outcome)
        self._count(run)
