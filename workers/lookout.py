"""The chores that Beats and workers share, so that whichever is left finds trouble and tells people."""

import logging
import threading
import uuid
from datetime import datetime
from functools import partial

from scheduling import alerts, conf, nodes
from scheduling.alerts.recipients import is_mail
from scheduling.db import clock
from scheduling.definitions.tables import Http
from scheduling.errors import HorologError
from scheduling.models import Node
from scheduling.monitoring.periodic_checks import Watch
from workers import background
from workers.background import Chore, delaying_forks, logging_failures
from workers.transport import broker
from workers.transport.marks import Marks

MOST_MAILS_AT_ONCE = 4
PING_SECONDS = 60
PING_TIMEOUT = 10

logger = logging.getLogger(__name__)


class Lookout:
    """`forks` says whether this process does."""

    def __init__(self, forks: bool) -> None:
        self._forks, self._token = forks, uuid.uuid4().hex
        self._watch = Watch(broker.refusal)
        self.marks = Marks()
        self._couriers: dict[str, threading.Thread] = {}

    def chores(self) -> list[Chore]:
        seconds = max(0.5, min(5, conf.lease_seconds() / 6, conf.overdue_seconds() / 3))
        return [Chore("watching", seconds, self._watch_if_on_duty), Chore("alerts", 1, self._send_couriers)]

    def resign(self) -> None:
        nodes.resign_duty("watch", self._token)

    def _watch_if_on_duty(self, now: datetime) -> None:
        """Only one process watches: two that see Redis differently would open and close by turns."""
        self.marks.check(now)  # each host has a mark of its own
        seconds = max(conf.lease_seconds() / 2, 5)
        if not nodes.keep_duty("watch", self._token, seconds):
            self._watch = Watch(broker.refusal)  # what it saw before says nothing of the time between
            if not nodes.take_duty("watch", self._token, seconds):
                return
        self._watch(now)

    def _send_couriers(self, now: datetime) -> None:
        """Give each recipient a thread, so that a channel that hangs delays no other."""
        self._couriers = {name: thread for name, thread in self._couriers.items() if thread.is_alive()}
        for recipient in alerts.recipients_due(now):
            must_wait = is_mail(recipient) and sum(map(is_mail, self._couriers)) >= MOST_MAILS_AT_ONCE
            if recipient not in self._couriers and not must_wait:
                self._couriers[recipient] = background.thread("courier", partial(self._deliver, recipient))

    def _deliver(self, recipient: str) -> None:
        with delaying_forks(self._forks), logging_failures("alerts"):
            while alerts.deliver_to(recipient, clock.now()):
                pass


def ping(now: datetime) -> None:
    """Fetch HOROLOG_PING_URL once a minute, from one Beat, while a Beat plans and a worker can start runs."""
    if not (url := conf.text("HOROLOG_PING_URL")):
        return
    is_working = all(nodes.alive(role).exists() for role in Node.Role) and not broker.refusal()
    if not (is_working and nodes.take_duty("ping", "", PING_SECONDS)):
        return
    from scheduling.outbound import http_client  # httpx is slow to load, and most processes never need it

    # The address is a secret, so neither it nor an error that quotes it is logged.
    try:
        with http_client.request(Http(url=url), {}, any_host=True, seconds=PING_TIMEOUT) as response:
            if not response.is_success:
                logger.warning("ping_failed status=%s", response.status_code)
    except (HorologError, ValueError) as error:
        logger.warning("ping_failed error=%s", type(error).__name__)
