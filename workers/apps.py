from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured


class WorkersConfig(AppConfig):
    name = "workers"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        _require_our_scheduling()

    def ready(self) -> None:
        from scheduling import registry
        from workers.transport import broker, queues

        for module in ("checks", "signals", "transport.dispatch"):
            import_module(f"workers.{module}")
        registry.task_sources.append(broker.user_tasks)
        registry.routers.append(queues.route_of)


def _require_our_scheduling() -> None:
    ours = Path(__file__).resolve().parents[1] / "scheduling"
    spec = find_spec("scheduling")
    if spec and spec.origin and (found := Path(spec.origin).resolve()).parent != ours:
        raise ImproperlyConfigured(
            f"This project has its own package named 'scheduling' ({found}), which hides Horolog's. "
            "Rename it, or run Horolog as an installation of its own."
        )
