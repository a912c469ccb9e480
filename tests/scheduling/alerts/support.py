from django.utils import timezone

from scheduling import alerts
from scheduling.alerts import sending
from scheduling.models import Alert, Incident
from tests.scheduling.support import job, run_once

OPS = "ops@example.com"
MINUTELY = {"schedule": "* * * * *"}


def only_message():
    return Incident.objects.get().message


def told():
    return [
        subject.removeprefix("Horolog: ")
        for subject in Alert.objects.order_by("pk").values_list("subject", flat=True)
    ]


def deliver():
    while alerts.deliver(timezone.now() + sending.QUIET):
        pass


def subjects(smtp, address=OPS):
    deliver()
    return [message["Subject"].removeprefix("Horolog: ") for message in smtp.to(address)]


def recover_one_while_others_fail_and_recover(send):
    first, *others = [job(f"job{number}", stop_on_error=False) for number in range(5)]
    run_once(first, "failed")
    send()
    run_once(first)
    for state in ("failed", "succeeded"):
        for each in others:
            run_once(each, state)
