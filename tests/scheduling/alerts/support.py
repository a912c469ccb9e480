from scheduling.models import Alert, Incident

MINUTELY = {"schedule": "* * * * *"}


def only_message():
    return Incident.objects.get().message


def told():
    return [
        subject.removeprefix("Horolog: ")
        for subject in Alert.objects.order_by("pk").values_list("subject", flat=True)
    ]
