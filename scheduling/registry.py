"""The Python code that jobs may name. Nothing outside this registry can be run."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

Target = Callable[..., Any]
T = TypeVar("T", bound=Target)

registered: dict[str, Target] = {}
task_sources: list[Callable[[], Mapping[str, Target]]] = []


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
