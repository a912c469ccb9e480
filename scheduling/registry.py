"""The Python code that jobs may name. Nothing outside this registry can be run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

Target = Callable[..., Any]
T = TypeVar("T", bound=Target)

registered: dict[str, Target] = {}
task_sources: list[Callable[[], Mapping[str, Target]]] = []
#: Each gives the queue to which Celery would send a task with these arguments, unless that is its default.
routers: list[Callable[..., str | None]] = []


@overload
def job(target: T, /) -> T: ...
@overload
def job(*, name: str) -> Callable[[T], T]: ...
def job(target: T | None = None, /, *, name: str = "") -> T | Callable[[T], T]:
    """Register a function that takes a `Context`, or a class with lifecycle hooks, under its dotted path."""

    def register(target: T) -> T:
        registered[name or f"{target.__module__}.{target.__qualname__}"] = target
        return target

    return register if target is None else register(target)


def targets() -> dict[str, Target]:
    """Registered jobs and Celery tasks by name; a task is represented by the function that it runs."""
    return {name: task for source in task_sources for name, task in source().items()} | registered


def route_of(task: str, args: Sequence[Any], params: Mapping[str, Any], **options: str) -> str | None:
    """The queue to which Celery would send this task, unless that is its default queue."""
    return next((router(task, args, params, **options) for router in routers), None)


def misfit(
    name: str | None, args: Sequence[Any], params: Mapping[str, Any], more_to_come: bool
) -> str | None:
    """Why a Celery task of this name cannot be called so. Nothing is said of one that is not known here."""
    if not name or name in registered or not (task := targets().get(name)):
        return None
    signature = inspect.signature(task)
    try:
        (signature.bind_partial if more_to_come else signature.bind)(*args, **params)
    except TypeError as error:
        return f"do not fit {name}{signature}: {error}."
    return None
