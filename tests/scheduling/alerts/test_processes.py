"""Health and alerts with a real Beat, workers, web process, mail server and web hook."""

import json

import httpx

from scheduling.models import Alert, Node
from tests.rig.receivers import HttpReceiver, SmtpReceiver
from tests.rig.waiting import DEADLINE, wait_for
from tests.scheduling.support import silence


def check(web):
    response = httpx.get(f"{web.url}/healthz", timeout=DEADLINE)
    return response.status_code, response.json()["faults"]


def test_the_only_beat_is_frozen_so_the_check_fails_and_a_worker_sends_one_alert(make_cluster):
    with SmtpReceiver() as smtp, HttpReceiver() as hook:
        env = {"HOROLOG_EMAIL_URL": smtp.url, "HOROLOG_ALERTS": f"ops@example.com,json://{hook.address}/ops"}
        with make_cluster("postgresql", env=env | {"HOROLOG_LEASE_SECONDS": "6"}) as cluster:
            beat = cluster.start_beat()
            wait_for(Node.objects.exists)
            for _ in range(2):
                cluster.start_worker(concurrency=1)
            web = cluster.start_web()
            wait_for(lambda: Node.objects.count() == 3)
            assert check(web) == (200, [])

            beat.freeze()
            wait_for(lambda: silence("beat") or check(web) == (503, ["no_beat"]))
            cluster.apply('[jobs.backup]\nshell = "echo the disk is full; exit 3"')
            cluster.call("jobs", "run", "backup")
            status = cluster.cli("status", "--json")
            assert status.returncode == 1
            assert "no_beat" in [row["kind"] for row in json.loads(status.stdout)]
            wait_for(lambda: len(smtp.messages) == 2)

            beat.thaw()
            wait_for(lambda: Alert.objects.filter(state="delivered").count() == 6)
            assert check(web) == (200, [])
            assert Alert.objects.count() == 6

    mails = {message["Subject"]: message.get_content() for message in smtp.messages}
    stopped = "Horolog: backup is stopped until a person resumes it"
    expected = ["Horolog: Beat has recovered", "Horolog: Beat is silent", stopped]
    assert sorted(message["Subject"] for message in smtp.messages) == expected
    assert sorted(request.json()["title"] for request in hook.at("/ops")) == expected
    assert "the disk is full" in mails[stopped]
