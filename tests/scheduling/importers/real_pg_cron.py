"""Generated scripts, given to both real pg_cron and the importer."""

import random
import re
from collections import Counter
from contextlib import suppress

import psycopg

from tests.scheduling.files.support import jobs, write

NAMES = ("'a'", "'b'", "'c'", "'ab'", "'a_b'")
LIKES = ("'a%'", "'A_'", r"'a\_%'", "'%b'")
ENDS = ("COMMIT;", "ROLLBACK;")
GUARDS = (
    "EXISTS (SELECT 1 FROM pg_extension WHERE extname = 'pg_cron')",
    "to_regnamespace('cron') IS NULL",
    "to_regprocedure('cron.schedule(text,text,text)') IS NOT NULL",
    "EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE n.nspname = 'cron')",
    "current_setting('port') = '1'",
    "now() > '2001-01-01'",
)


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)

    def pick(self, *makers):
        return self.chance.choice(makers)()

    def name(self):
        return self.chance.choice(NAMES)

    def schedule(self):
        return f"'{self.chance.randrange(60)} 3 1 1 *'"

    def command(self):
        number = self.chance.randrange(1000)
        forms = ("'SELECT {}'", "$q$SELECT '{}'$q$", "'SELECT ' || {}", "format('SELECT %L', '{}')")
        return self.chance.choice(forms).format(number)

    def where(self):
        return self.pick(
            lambda: f"jobname = {self.name()}",
            lambda: f"jobname = {self.name()}",
            lambda: f"jobname IN ({self.name()}, {self.name()})",
            lambda: f"jobname NOT IN ({self.name()}, {self.name()}, {self.name()})",
            lambda: f"jobname = ANY (ARRAY[{self.name()}, {self.name()}])",
            lambda: f"jobname {self.chance.choice(['LIKE', 'ILIKE'])} {self.chance.choice(LIKES)}",
            lambda: f"jobid {self.chance.choice(['=', '>=', '<'])} {self.chance.randint(1, 5)}",
            lambda: f"({self.where()} OR {self.where()})",
            lambda: f"{self.where()} AND {self.chance.choice(['active', 'NOT active', *GUARDS])}",
            lambda: f"jobname <> {self.name()} AND command LIKE '%1%'",
        )

    def condition(self):
        return self.pick(
            lambda: f"EXISTS (SELECT 1 FROM cron.job WHERE {self.where()})",
            lambda: f"NOT EXISTS (SELECT FROM cron.job j WHERE j.jobname = {self.name()})",
            lambda: f"(SELECT count(*) FROM cron.job WHERE {self.where()}) > 0",
            lambda: self.chance.choice(GUARDS),
        )

    def scheduling(self):
        return f"cron.schedule({self.name()}, {self.schedule()}, {self.command()})"

    def call(self):
        return self.pick(
            self.scheduling,
            self.scheduling,
            lambda: f"{self.scheduling()} WHERE {self.condition()}",
            lambda: f"cron.unschedule({self.name()})",
            lambda: f"cron.unschedule({self.chance.randint(1, 4)})",
            lambda: f"cron.unschedule(jobid) FROM cron.job WHERE {self.where()}",
            lambda: f"cron.alter_job(jobid, active := {self.flag()}) FROM cron.job WHERE {self.where()}",
            lambda: f"cron.alter_job((SELECT jobid FROM cron.job WHERE {self.where()}), {self.schedule()})",
            lambda: f"CASE WHEN {self.condition()} THEN {self.scheduling()} END",
            lambda: (
                f"cron.schedule(n, {self.schedule()}, 'SELECT 1') FROM unnest(ARRAY['a', {self.name()}]) n"
            ),
            lambda: (
                f"cron.schedule_in_database({self.name()}, {self.schedule()}, 'SELECT 1', "
                f"current_database(), NULL, {self.flag()})"
            ),
        )

    def unqualified(self):
        return re.sub(r"(?<!')cron\.", "", self.call())

    def flag(self):
        return self.chance.choice(["true", "false"])

    def write(self):
        return self.pick(
            lambda: f"DELETE FROM cron.job WHERE {self.where()};",
            lambda: f"UPDATE cron.job SET active = {self.flag()} WHERE {self.where()};",
            lambda: f"UPDATE cron.job SET schedule = {self.schedule()} WHERE {self.where()};",
            lambda: f"UPDATE cron.job SET command = replace(command, '1', '2') WHERE {self.where()};",
        )

    def steps(self, depth):
        return " ".join(self.step(depth - 1) for _ in range(self.chance.randint(1, 2)))

    def step(self, depth):
        plain = (lambda: f"PERFORM {self.call()};", lambda: f"PERFORM {self.scheduling()};", self.write)
        nested = (
            lambda: f"IF {self.condition()} THEN {self.steps(depth)} END IF;",
            lambda: f"IF {self.condition()} THEN {self.steps(depth)} ELSE {self.steps(depth)} END IF;",
            lambda: f"IF {self.condition()} THEN RETURN; END IF;",
            lambda: f"BEGIN {self.steps(depth)} EXCEPTION WHEN others THEN NULL; END;",
            lambda: f"BEGIN {self.steps(depth)} EXCEPTION WHEN others THEN {self.steps(depth)} END;",
            lambda: f"SELECT jobid INTO v FROM cron.job WHERE {self.where()};",
            lambda: f"v := {self.scheduling()};",
            lambda: "IF v IS NOT NULL THEN PERFORM cron.unschedule(v); END IF;",
            lambda: f"{self.write()} IF NOT FOUND THEN {self.steps(depth)} END IF;",
            lambda: (
                f"FOR r IN SELECT jobid FROM cron.job WHERE {self.where()} LOOP "
                "PERFORM cron.unschedule(r.jobid); END LOOP;"
            ),
            lambda: f"EXECUTE $e$SELECT {self.call()}$e$;",
        )
        return self.pick(*plain, *(nested if depth > 0 else ()))

    def body(self):
        return f"$b$ DECLARE v bigint; r record; BEGIN {self.steps(3)} {self.steps(3)} END $b$"

    def statements(self):
        return self.pick(
            *[lambda: [f"SELECT {self.scheduling()};"]] * 5,
            *[lambda: [f"SELECT {self.call()};"], lambda: [f"DO {self.body()};"]] * 3,
            lambda: [self.write()],
            lambda: [
                f"WITH j AS (SELECT jobid FROM cron.job WHERE {self.where()}) "
                "SELECT cron.unschedule(j.jobid) FROM j;"
            ],
            lambda: [
                f"SELECT cron.schedule(n, s, 'SELECT 1') FROM (VALUES ({self.name()}, {self.schedule()}), "
                f"('b', {self.schedule()})) AS t (n, s);"
            ],
            lambda: ["BEGIN;", f"SELECT {self.call()};", self.write(), self.chance.choice(ENDS)],
            lambda: ["BEGIN;", self.write(), "SAVEPOINT s;", self.write(), "ROLLBACK TO s;", "COMMIT;"],
            lambda: ["SET search_path = cron;", f"SELECT {self.unqualified()};", "RESET ALL;"],
            lambda: [
                f"CREATE OR REPLACE FUNCTION public.f() RETURNS void LANGUAGE plpgsql AS {self.body()};",
                "SELECT public.f();",
            ],
            lambda: self.chance.choice([[], [], ["DROP EXTENSION pg_cron;", "CREATE EXTENSION pg_cron;"]]),
        )

    def script(self):
        statements = [statement for _ in range(self.chance.randint(4, 9)) for statement in self.statements()]
        return [*statements, "SELECT cron.schedule('last', '@daily', 'SELECT 0');"]


def active_rows(server, script):
    """What the script leaves in a new cron.job, run as psql runs it."""
    parts = [["DROP EXTENSION IF EXISTS pg_cron"], ["CREATE EXTENSION pg_cron"]]
    for statement in script:
        # A session of pg_cron 1.4 remembers the table of an extension that has been dropped.
        if statement.startswith("CREATE EXTENSION"):
            parts.append([])
        parts[-1].append(statement)
    for part in parts:
        with server.connect() as connection:
            for statement in part:
                with suppress(psycopg.Error):
                    connection.execute(statement)
    with server.connect() as connection:
        rows = connection.execute("SELECT jobname, schedule, command FROM cron.job WHERE active")
        return {name: (schedule, command) for name, schedule, command in rows}


def compare(server, folder, seeds):
    """Assert that each active job equals its row, and that no active row is missing. Counts the jobs."""
    states = Counter()
    for seed in seeds:
        script = Generator(seed).script()
        real, text = active_rows(server, script), "\n".join(script)
        imported = jobs("import", "pg_cron", write(folder / "a.sql", text)).jobs
        active = {
            name: (job["schedule"], job["sql"]) for name, job in imported.items() if "paused" not in job
        }
        assert active.items() <= real.items(), (seed, text)
        assert real.keys() <= imported.keys(), (seed, text)
        states.update(active=len(active), paused=len(imported) - len(active))
    return states
