"""Who is told. A recipient is a mail address or the name of a setting, so that no URL is ever stored."""

from collections.abc import Iterable

from scheduling import conf
from scheduling.models import Job

EVERY_ALERT = "HOROLOG_ALERTS"


class Directory:
    """This process's channels, and the entries of HOROLOG_ALERTS under their places in it."""

    def __init__(self) -> None:
        channels = conf.resources("channel")
        self._listed = {
            f"{EVERY_ALERT} #{place}": channels.get(entry.lower(), entry)
            for place, entry in enumerate(conf.words(EVERY_ALERT), 1)
        }
        self._destinations = channels | self._listed

    def of_job(self, job: Job) -> list[str]:
        named = job.definition.alert
        if not named and (owner := job.owner) and owner.is_active:
            named = (getattr(owner, owner.get_email_field_name(), ""),)
        return self._distinct([*(name if "@" in name else name.lower() for name in named), *self._listed])

    def operators(self) -> list[str]:
        return self._distinct(self._listed)

    def destination(self, recipient: str) -> str | None:
        """Mail addresses, or an Apprise URL; only a setting can give the latter."""
        return recipient if is_mail(recipient) else self._destinations.get(recipient)

    def _distinct(self, names: Iterable[str]) -> list[str]:
        """One recipient for each mail address and each URL, however many names lead to it."""
        found: dict[str, str] = {}
        for name in filter(None, names):
            target = self.destination(name) or name
            if is_mail(target):
                found |= {address.lower(): address for address in addresses(target)}
            else:
                found.setdefault(target, name)
        return list(found.values())


def is_mail(destination: str) -> bool:
    return "@" in destination and "://" not in destination


def addresses(destination: str) -> list[str]:
    return [address.strip() for address in destination.split(",") if address.strip()]
