"""From psql to a worker and back, with two real Beats."""

from scheduling.models import CronOutcome, Incident, Run
from tests.rig.servers import LOOPBACK, free_port
from tests.rig.waiting import wait_for

JOBS = 20
BURST = f"""
    CREATE TABLE ran (n int, who text DEFAULT session_user);
    SELECT cron.schedule('once-' || n, '* * * * * *', 'INSERT INTO ran VALUES (' || n || ')', 'single')
    FROM generate_series(1, {JOBS}) AS n;
    SELECT cron.schedule('never', '0 0 30 2 *', 'VACUUM');
"""


def test_each_single_job_runs_once_although_a_beat_is_killed_and_a_database_is_down(
    make_cluster, bare_shop, postgres
):
    shop = bare_shop
    env = {"HOROLOG_CONNECTION_SHOP": shop.url(), "HOROLOG_LEASE_SECONDS": "15", **postgres.env}
    with make_cluster("postgresql", env=env) as cluster:
        for name in ("shop", "postgres"):
            cluster.call("cron", "install", name)
        shop.query("keeper", "GRANT USAGE ON SCHEMA cron TO alice")
        down = {"HOROLOG_CONNECTION_POSTGRES": f"postgresql://nobody@{LOOPBACK}:{free_port()}/down"}
        doomed, _ = (cluster.start_beat(env=down) for _ in range(2))
        cluster.start_worker()
        cluster.wait_ready()

        shop.psql("alice", BURST)
        wait_for(lambda: Run.objects.filter(state="succeeded").exists(), every=0.01)
        doomed.kill()
        wait_for(lambda: shop.query("alice", "SELECT jobname FROM cron.lt_job") == [("never",)])
        wait_for(lambda: not CronOutcome.objects.exists())

        assert sorted(shop.query("alice", "TABLE ran")) == [(n + 1, "alice") for n in range(JOBS)]
        rows = shop.query("alice", "SELECT jobid, status FROM cron.job_run_details ORDER BY 1")
        assert rows == [*((n + 1, "succeeded") for n in range(JOBS)), (JOBS + 1, "failed")]
        incidents = Incident.objects.open().filter(kind="cron")
        wait_for(lambda: {each.subject for each in incidents.all()} == {"postgres", f"shop, job {JOBS + 1}"})
        shop.query("alice", "SELECT cron.unschedule('never')")
        wait_for(lambda: incidents.count() == 1)
