"""Stores jobs, many with few statements."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from django.db.models import Q, QuerySet

from scheduling import access
from scheduling.catalog import references
from scheduling.catalog.applying import ChangeSet, Difference, drift
from scheduling.catalog.cursors import reschedule
from scheduling.catalog.owners import Owners
from scheduling.definitions import Entry, JobDefinition
from scheduling.definitions.base import FieldError
from scheduling.engine import endings, planner, readiness, requirements
from scheduling.errors import InvalidError, NotFoundError, Problem
from scheduling.models import Calendar, Job, JobState, Revision
from scheduling.rules import referenced_names
from scheduling.timetables import Timetables, calendars, defaults

BATCH = 500
SHOWN_DUE_TIMES = 3


@dataclass
class _Edit:
    entry: Entry[JobDefinition]
    job: Job
    old: JobDefinition | None
    new: JobDefinition
    revision: Revision


class JobStore:
    """`before` makes timetables from the calendars as they were."""

    def __init__(self, work: ChangeSet, owners: Owners[Job], before: Timetables) -> None:
        self.work, self.changes, self.owners, self.before = work, work.changes, owners, before
        self.references = references.References()

    def store(self, progress: Callable[[int, int], None]) -> None:
        entries = self.owners.entries
        for begin in range(0, len(entries), BATCH):
            edits: list[_Edit] = []
            Revision.definitions(job.revision_id for job in self.owners.named(entries[begin : begin + BATCH]))
            for entry in entries[begin : begin + BATCH]:
                with self.work.checking(entry):
                    edits.append(self._check(entry))
            self._write([edit for edit in edits if self._changes_something(edit)])
            self.work.report.jobs += [edit.job for edit in edits]
            progress(min(begin + BATCH, len(entries)), len(entries))
        self.work.refuse_if_any_problem()
        for entry in entries:
            with self.work.checking(entry):
                self._check_requirements(entry.definition, self.owners.owner_id(entry))

    def _check(self, entry: Entry[JobDefinition]) -> _Edit:
        job, given = self.owners.existing(entry), entry.definition
        old = job.definition if job else None
        # Rights come first: the other errors suggest names, which are not for everyone.
        _refuse(entry, self._refusals(job, given))
        unset = list(self.references.unset(given))
        problems = [*self.references.broken(given), *(() if given.paused else unset)]
        try:
            new = defaults.complete(entry, old, self.work.timetables, self.changes.now)
        except InvalidError as error:
            raise InvalidError([*error.problems, *(entry.problem(*found) for found in problems)]) from None
        _refuse(entry, problems)

        revision = Revision.of(new)
        is_other = job and not entry.id and (job.revision_id, job.source) != (revision.pk, entry.source)
        if job and is_other and not job.retired_at and not new.replace:
            raise FieldError("replace", "is false, and a job of this name exists. Rename one of them.")
        if not job or job.revision_id != revision.pk:
            warnings = self.work.timetables.of(new).warnings
            remarks = [*unset, *references.surprises(new), *(("schedule", text) for text in warnings)]
            self.work.report.warnings += [entry.problem(*remark) for remark in remarks]
        now = self.changes.now
        return _Edit(entry, job or Job(created_at=now, accounted_until=now), old, new, revision)

    def _refusals(self, job: Job | None, new: JobDefinition) -> Iterable[tuple[str, str]]:
        user = self.work.actor.user
        if job:
            yield from access.refusals_to_edit(user, job, new)
        yield from access.refusals_to_define(user, new)

    def _changes_something(self, edit: _Edit) -> bool:
        job, entry = edit.job, edit.entry
        same = job.pk and (job.revision_id, job.name) == (edit.revision.pk, entry.name)
        # A file's temporary job that has had its run stays retired.
        if same and (not job.retired_at or (edit.new.temporary and job.source and entry.source)):
            self._note_source(edit)
            if job.resident != self.references.is_resident(edit.new):  # its code has changed
                self.changes.set(job, resident=not job.resident)
                self.changes.wake([job.pk])
            self.work.report.unchanged += 1
            return False
        return True

    def _write(self, edits: list[_Edit]) -> None:
        Revision.objects.bulk_create(
            {edit.revision.pk: edit.revision for edit in edits}.values(), ignore_conflicts=True
        )
        existing = [edit.job for edit in edits if edit.old]
        planner.account(self.changes, existing)
        drifts = {job.pk: drift(job) for job in existing}
        Revision.remember({edit.revision.pk: edit.new for edit in edits})
        for edit in edits:
            self._set_columns(edit)
        self.changes.flush()
        self._link(edits)
        for edit in edits:
            old = edit.old.stored() if edit.old and not edit.job.retired_at else None
            difference = self.work.record(edit.job, old, edit.new.stored())
            difference.drift = drifts.get(edit.job.pk, {})
            if self.work.dry_run:
                difference.old_due = self._coming(self.before, edit.old)
                difference.new_due = self._coming(self.work.timetables, edit.new)
            self._take_effect(edit)
        self.changes.wake(job.pk for job in existing)

    def _set_columns(self, edit: _Edit) -> None:
        job, new, changes = edit.job, edit.new, self.changes
        process_class = self.references.classes[new.process_class]
        if job.pk and job.name != edit.entry.name:
            self.work.record(job, {"name": job.name}, {"name": edit.entry.name})
        changes.set(job, name=edit.entry.name, owner_id=self.owners.owner_id(edit.entry), title=new.title)
        changes.set(job, revision_id=edit.revision.pk, kind=new.kind, process_class_id=process_class.pk)
        changes.set(job, resident=self.references.is_resident(new), min_tasks=new.min_tasks)
        changes.set(job, listed=new.visible == "yes" or (new.visible == "no" and bool(job.last_outcome)))
        job.process_class = process_class
        self._note_source(edit)
        if not job.pk:
            changes.set(job, next_due_at=self.work.timetables.of(new).next_after(changes.now))
            changes.add(job)

    def _note_source(self, edit: _Edit) -> None:
        if edit.entry.source:
            self.changes.set(edit.job, source=edit.entry.source, applied_revision_id=edit.revision.pk)

    def _link(self, edits: list[_Edit]) -> None:
        calendar_ids = dict(Calendar.objects.values_list("name", "pk"))

        def calendars_of(edit: _Edit) -> list[int]:
            if not referenced_names(edit.new.schedule or ""):
                return []
            return [
                calendar_ids[name]
                for name in calendars.used_by(edit.new.schedule, self.work.timetables.calendars)
            ]

        links: list[tuple[str, str, Callable[[_Edit], Iterable[int]]]] = [
            ("groups", "group_id", lambda edit: self.owners.group_ids(edit.entry)),
            ("locks", "lock_id", lambda edit: [self.references.locks[lock.name] for lock in edit.new.locks]),
            ("calendars", "calendar_id", calendars_of),
        ]
        for relation, column, targets in links:
            through = getattr(Job, relation).through
            through.objects.filter(job__in=[edit.job.pk for edit in edits if edit.old]).delete()
            rows = [through(job_id=edit.job.pk, **{column: key}) for edit in edits for key in targets(edit)]
            through.objects.bulk_create(rows)

    def _take_effect(self, edit: _Edit) -> None:
        job, old, new, changes = edit.job, edit.old, edit.new, self.changes
        if job.retired_at:
            changes.set(job, retired_at=None)
            changes.change_job(job, JobState.ACTIVE, "", self.work.actor)
            reschedule(self.work, job)
            old = None
        elif old and _when(old) != _when(new):
            reschedule(self.work, job)
        if new.paused and not (old and old.paused) and job.state == JobState.ACTIVE:
            changes.change_job(job, JobState.PAUSED, f"by its definition: {new.paused}", self.work.actor)
        readiness.arm(changes, job)

    def _coming(self, timetables: Timetables, definition: JobDefinition | None) -> list[datetime]:
        return (
            list(islice(timetables.of(definition).after(self.changes.now), SHOWN_DUE_TIMES))
            if definition
            else []
        )

    def _check_requirements(self, definition: JobDefinition, owner_id: int | None) -> None:
        for needed in definition.requires:
            try:
                job = requirements.required_job(definition, owner_id, needed.job, self.work.actor.user)
            except NotFoundError as error:
                raise FieldError("requires", str(error)) from None
            if job.retired_at:
                raise FieldError("requires", f"{needed.job!r} was retired.")


def _when(definition: JobDefinition) -> tuple[object, ...]:
    return defaults.of(definition), definition.mode == "single", definition.repeat


def _refuse(entry: Entry[JobDefinition], problems: Iterable[tuple[str, str]]) -> None:
    if found := [entry.problem(*problem) for problem in dict.fromkeys(problems)]:
        raise InvalidError(found)


def defined_under(paths: Sequence[str]) -> QuerySet[Job]:
    sources = Q(pk__in=[])
    for path in paths:
        sources |= Q(source=path) | Q(source__startswith=path.rstrip("/") + "/")
    return Job.objects.filter(sources, retired_at=None)


def prune(work: ChangeSet, jobs: list[Job]) -> None:
    planner.account(work.changes, jobs)
    for job in jobs:
        if chain := job.chains.first():
            message = f"is no longer in its file, but is a step of the chain {chain.name}. Remove that first."
            work.problems.append(Problem("job", job.name, "", message))
        access.require(work.actor, "delete_job", job)
        endings.retire(work.changes, job, f"it is no longer in {job.source}.", work.actor)
        work.changes.set(job, source="", applied_revision_id=None)
        work.report.differences.append(Difference("job", job.full_name, "retired"))
