"""Finds the stored jobs that came from the same source as the files that are being applied.

A source with a name is known by that name. One without is known by its paths, which many deployments change
with each release. So other paths are compared with the given ones, by their files' names and their jobs.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.contrib.auth import get_user_model

from scheduling.definitions import Bundle
from scheduling.models import Job

#: A job's owner, if it has one, and its name.
Identity = tuple[str | None, str]

_RELEASE_NUMBER = re.compile(r"[0-9a-f]{7,}|\d+")


class Root(NamedTuple):
    """A file or a folder that was given."""

    path: str
    #: The same with its links resolved.
    real_path: str
    #: What follows `path` in each of its files' paths.
    files: Collection[str]


@dataclass(frozen=True)
class Source:
    name: str
    roots: Sequence[Root]
    #: The jobs that the files define themselves. One that only comes along with a base file proves nothing.
    written: Collection[Identity]
    #: The same for other files. None if this host has none of those files.
    written_in: Callable[[Iterable[str]], set[Identity] | None]


class Stored(NamedTuple):
    pk: int
    identity: Identity
    path: str
    source_name: str


@dataclass
class Members:
    #: The source's jobs by id, each with the path that its file has now.
    paths: dict[int, str] = field(default_factory=dict)
    #: Those of them that are stored with another path, or without the source's name.
    moved: set[int] = field(default_factory=set)
    #: By their old roots, the jobs that the bundle lacks and that may or may not be the source's.
    doubtful: dict[str, list[Stored]] = field(default_factory=dict)
    #: Nothing is known to have come from this source before.
    is_new: bool = True
    #: The names under which some of these files or jobs were applied, if the source has no name.
    other_names: set[str] = field(default_factory=set)


def members(source: Source, bundle: Bundle) -> Members:
    given = {(entry.definition.owner, entry.name): entry.source for entry in bundle.jobs}
    found, stored, elsewhere = Members(), _stored(), []
    for job in stored:
        path = _path_beneath(source.roots, job.path)
        if job.source_name not in ("", source.name):
            if not source.name and (path or job.identity in source.written):
                found.other_names.add(job.source_name)
        elif path or job.source_name:
            found.paths[job.pk] = path or given.get(job.identity, job.path)
        else:
            elsewhere.append(job)
    found.is_new = not found.paths
    for root in source.roots:
        _follow(source, root, [job for job in elsewhere if job.pk not in found.paths], given, found)
    found.is_new = not found.paths
    found.moved = {
        job.pk
        for job in stored
        if job.pk in found.paths and (job.path, job.source_name) != (found.paths[job.pk], source.name)
    }
    return found


def _follow(
    source: Source, root: Root, jobs: list[Stored], given: Mapping[Identity, str], found: Members
) -> None:
    """Add the jobs of the roots that this root has replaced, and note the roots that it may have replaced."""
    unsure, is_new = [], found.is_new
    for old, old_jobs in _by_old_root(root, jobs).items():
        left = [job for job in old_jobs if job.identity not in given]
        paths = {job.path for job in old_jobs} | {old + file for file in root.files}
        on_disk = source.written_in(sorted(paths)) if left else None
        defined = {job.identity for job in old_jobs} if on_disk is None else on_disk
        shared = sum(identity in source.written for identity in defined)
        is_alike = _is_alike(old, root)
        if shared and 2 * shared >= len(defined) and (is_alike or found.is_new):
            found.paths |= {job.pk: root.path + job.path.removeprefix(old) for job in old_jobs}
            is_new = False
        elif left:
            unsure.append((old, left, is_alike, bool(shared) or on_disk is None))
    for old, left, is_alike, may_have_moved in unsure:
        if (is_alike or may_have_moved) if is_new else (is_alike and may_have_moved):
            found.doubtful[old] = left


def _stored() -> list[Stored]:
    owner = f"owner__{get_user_model().USERNAME_FIELD}"
    rows = Job.objects.filter(retired_at=None).exclude(source="").order_by("name")
    values = rows.values_list("pk", owner, "name", "source", "source_name")
    return [Stored(pk, (user, name), path, source_name) for pk, user, name, path, source_name in values]


def _path_beneath(roots: Sequence[Root], path: str) -> str | None:
    """The path as its root is now written, if it lies within one of the roots."""
    for root in roots:
        for prefix in (root.path, root.real_path):
            if path == prefix or path.startswith(f"{prefix}/"):
                return root.path + path.removeprefix(prefix)
    return None


def _by_old_root(root: Root, jobs: list[Stored]) -> dict[str, list[Stored]]:
    """The jobs beneath each path that has one of the root's files, or differs from it only in numbers."""
    is_file = "" in root.files
    endings = {f"/{root.path.rpartition('/')[2]}"} if is_file else set(root.files)
    old_roots: set[str] = set()
    for path in {job.path for job in jobs}:
        cuts = [index for index, character in enumerate(f"{path}/") if character == "/"]
        alike = (path[:cut] for cut in cuts if _is_alike(path[:cut], root))
        with_file = (path if is_file else path[:cut] for cut in cuts if path[cut:] in endings)
        old_roots.update(filter(None, [next(alike, None) or next(with_file, None)]))
    grouped = defaultdict(list)
    for job in jobs:
        old = job.path
        while old and old not in old_roots:
            old = old.rpartition("/")[0]
        if old:
            grouped[old].append(job)
    return grouped


def _is_alike(path: str, root: Root) -> bool:
    """Whether the paths differ only as those of two releases do: in a number, a time or a commit's hash."""
    shape = _RELEASE_NUMBER.sub("0", path)
    return any(shape == _RELEASE_NUMBER.sub("0", each) for each in (root.path, root.real_path))
