from importlib import import_module

from django.apps import AppConfig

from scheduling import registry


class WorkersConfig(AppConfig):
    name = "workers"

    def ready(self) -> None:
        from workers.transport import broker

        for module in ("checks", "signals", "transport.dispatch"):
            import_module(f"workers.{module}")
        registry.task_sources.append(broker.user_tasks)
