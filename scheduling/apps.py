from importlib import import_module

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import autodiscover_modules

from scheduling import conf


class SchedulingConfig(AppConfig):
    name = "scheduling"
    verbose_name = "Horolog"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        autodiscover_modules("jobs")
        autodiscover_modules("tasks")
        for module in conf.words("HOROLOG_IMPORTS"):
            try:
                import_module(module)
            except ImportError as error:
                raise ImproperlyConfigured(
                    f"HOROLOG_IMPORTS names {module!r}, which cannot be imported ({error}). Check PYTHONPATH."
                ) from error
