"""The keys of a job. Files, the admin, the API and Python all pass through this one definition."""

import re
from collections import Counter
from datetime import tzinfo
from functools import cached_property
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from scheduling.definitions import values
from scheduling.definitions.base import Definition, FieldError, Part, Shorthand
from scheduling.definitions.values import Count, Duration, Line, LowerCase, Name, OneOrMany, Text
from scheduling.definitions.windows import Window
from scheduling.rules import parse_zone

KINDS = ("shell", "python", "sql", "procedure", "http")
DEFAULT_CLASS = "default"
LONGEST_SCRIPT = 100_000  # Linux passes no argument above 128 KiB
Dialect = Annotated[Literal["calendar", "cron", "quartz", "list", "interval"], LowerCase]
Identifier = r"[A-Za-z_][A-Za-z0-9_$]*"


def param_variable(name: str) -> str:
    return "HOROLOG_PARAM_" + re.sub(r"[^A-Z0-9]", "_", name.upper())


class Procedure(Shorthand):
    code: Line = Field(
        "", description="Passed as the first argument; names `sync_<code>` unless `name` is set."
    )
    name: Line | None = Field(None, description="The procedure's full name, with its schema if need be.")

    @property
    def full_name(self) -> str:
        return self.name or f"sync_{self.code}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.code or self.name) or not re.fullmatch(
            rf"{Identifier}(\.{Identifier})?", self.full_name
        ):
            raise ValueError("a procedure's name or code has only letters, digits and '_'.")
        return self


def _url(value: str) -> str:
    parts = urlsplit(value)
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or re.search(r"\s", value)
        or parts.port == 0
    ):
        raise ValueError("write an http:// or https:// address without blanks.")
    return value


def _header(value: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", value, re.ASCII):
        raise ValueError("not a header's name.")
    return value


def _header_value(value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value is one line of ASCII text.")
    return value.strip()


Header = Annotated[str, AfterValidator(_header)]


class Http(Shorthand):
    url: Annotated[str, AfterValidator(_url)]
    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
        BeforeValidator(lambda value: str(value).upper()),
    ] = "GET"
    headers: dict[Header, Annotated[Text, AfterValidator(_header_value)]] = {}
    secret_headers: dict[Header, Annotated[Name, LowerCase]] = Field(
        {}, description="Headers whose value is HOROLOG_SECRET_<NAME>, by that name."
    )
    body: str | None = None
    expect: Annotated[tuple[Annotated[int, Field(ge=100, le=599)], ...], OneOrMany] = Field(
        (), description="The statuses that count as success; by default any 2xx."
    )


class LockUse(Shorthand):
    name: Name
    exclusive: bool = True


class Requirement(Part):
    job: Line = Field(description="A job's name, or `owner/name`.")
    within: Duration = Field(description="How long before the due time it must have succeeded.")


def _visibility(value: object) -> object:
    return {True: "yes", False: "no"}[value] if isinstance(value, bool) else value


def _idle_timeout(value: object) -> str:
    return (
        "never"
        if str(value).strip().lower() == "never"
        else values.format_duration(values.parse_duration(value))
    )


def _pause(value: object) -> object:
    return {True: "paused in its definition", False: None}[value] if isinstance(value, bool) else value


class Timing(Part):
    """When something is due; jobs and recurring orders say it the same way."""

    schedule: values.Schedule | None = Field(None, description="When it is due. Without one: only on demand.")
    dialect: Dialect | None = Field(None, description="The schedule's language; detected once and stored.")
    timezone: values.Zone | None = Field(None, description="An IANA name or an offset; east is positive.")
    start_at: values.Moment | None = Field(None, description="Anchors INTERVAL and fills omitted fields.")
    end_at: values.Moment | None = Field(None, description="Nothing is due after this time.")

    @property
    def zone(self) -> tzinfo:
        return parse_zone(self.timezone or "UTC")


class JobDefinition(Definition, Timing):
    model_config = ConfigDict(defer_build=False)  # or the first due time would wait for it
    section = "job"

    title: Line = Field("", description="One line that says what the job is for.")
    shell: str | None = Field(None, description="A shell command or script.")
    python: Line | None = Field(
        None, description="A function registered with @scheduling.job, or a Celery task."
    )
    sql: str | None = Field(None, description="SQL statements, run in autocommit.")
    procedure: Procedure | None = Field(None, description="A code, which calls sync_<code>.")
    http: Http | None = Field(None, description="An address to request.")
    connection: Annotated[Name, LowerCase] | None = Field(
        None, description="Names HOROLOG_CONNECTION_<NAME>."
    )
    actions: bool = Field(False, description="Treat the rows of an sql job as outer actions.")
    params: values.Params = Field(
        {}, description="HOROLOG_PARAM_<NAME>, context.params or a task's keywords."
    )
    args: values.Args = Field((), description="Positional arguments of a Celery task.")
    env: dict[values.Variable, Text] = Field({}, description="More environment variables.")
    cwd: Line | None = Field(None, description="The working folder.")
    interpreter: Line = Field("/bin/sh", description="The shell that runs a shell job.")
    stdin: str = Field("", description="A shell job's standard input.")
    java_options: str = Field("", description="Options for every JVM that the job starts.")
    priority: values.Priority | None = Field(None, description="idle to high, or a nice value.")

    mode: Annotated[Literal["next", "asap", "fixed", "single"], LowerCase] = Field(
        "next",
        description="At the cap, next and fixed skip the due time and asap keeps it; single runs once.",
    )
    max_instances: Count | None = Field(None, description="Runs at once on all hosts: 1, or 4 in mode fixed.")
    max_backlog: Count = Field(1000, description="Due times that may wait their turn.")
    catch_up: Annotated[Literal["latest", "all", "none"], LowerCase] = Field(
        "latest", description="Which due times run after an outage."
    )
    start_deadline: Duration | None = Field(None, description="A run that cannot start this soon is missed.")
    repeat: Duration | None = Field(None, description="Start again this long after the last run ended.")
    windows: Annotated[tuple[Window, ...], OneOrMany] = Field((), description="When the job may start.")
    requires: Annotated[tuple[Requirement, ...], OneOrMany] = Field(
        (), description="Jobs that must have succeeded shortly before a due time."
    )
    process_class: Name = Field(DEFAULT_CLASS, description="Chooses the queue and its cap.")
    locks: Annotated[tuple[LockUse, ...], OneOrMany] = Field(
        (), description="Named locks to hold while running."
    )

    timeout: Duration | None = Field(None, description="0 is no limit, the default except for http (180 s).")
    stop_on_error: bool = Field(True, description="A failure stops the job until a person resumes it.")
    fail_on_error_log: bool = Field(True, description="An ERROR record or an [ERROR] line fails the run.")
    ignore_signals: values.Signals = Field(
        (), description='"all", or signals whose kill does not stop the job.'
    )
    retries: Annotated[tuple[Duration, ...], OneOrMany] = Field(
        (), max_length=1000, description="One delay for each further attempt after a failure."
    )
    retry_lost: bool = Field(False, description="Try a lost or interrupted run again.")
    alert: Annotated[tuple[Line, ...], OneOrMany] = Field(
        (), description="Mail addresses, or names of HOROLOG_ALERT_<NAME> channels."
    )
    alert_after: Annotated[Count, Field(ge=1)] = Field(1, description="Failures in a row before an alert.")

    order: bool = Field(False, description="Start only when an order waits.")
    min_tasks: Count = Field(0, description="Tasks to keep ready on all hosts.")
    idle_timeout: Annotated[
        str, BeforeValidator(_idle_timeout), WithJsonSchema({"type": ["string", "number"]})
    ] = Field("5s", description='How long a task waits for its next order, or "never".')
    force_idle_timeout: bool = Field(
        False, description="End idle tasks even below min_tasks, and replace them."
    )

    owner: Line | None = Field(None, description="A user's name. Without one, the job is the operators'.")
    groups: Annotated[tuple[Line, ...], OneOrMany] = Field((), description="Groups that share the job.")
    paused: Annotated[Line | None, BeforeValidator(_pause, json_schema_input_type=str | bool | None)] = Field(
        None, description="A reason: the job is paused when this key appears, until a person resumes it."
    )
    temporary: bool = Field(False, description="Retire the job after its run.")
    visible: Annotated[
        Literal["yes", "no", "never"], BeforeValidator(_visibility, json_schema_input_type=str | bool)
    ] = Field("yes", description="no hides it from lists until its first run, never for good.")
    replace: bool = Field(True, description="false refuses to overwrite a job of the same name.")
    keep_for: Duration | None = Field(None, description="How long its runs are kept.")
    keep_failures_for: Duration | None = Field(None, description="How long its failures are kept.")
    keep_runs: Count | None = Field(None, description="The most runs to keep, failures aside.")

    @cached_property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def cap(self) -> int:
        return self.max_instances if self.max_instances is not None else 4 if self.mode == "fixed" else 1

    @property
    def time_limit(self) -> float | None:
        return (180 if self.timeout is None and self.http else self.timeout) or None

    @property
    def idle_limit(self) -> float | None:
        return None if self.idle_timeout == "never" else values.parse_duration(self.idle_timeout)

    @property
    def nice(self) -> int | None:
        return values.PRIORITIES[self.priority] if isinstance(self.priority, str) else self.priority

    @cached_property
    def work(self) -> tuple[object, ...]:
        """What a run does, as opposed to when: runs that differ in this never overlap."""
        keys = (*KINDS, "connection", "params", "args", "env", "cwd", "interpreter", "stdin", "java_options")
        return tuple(getattr(self, key) for key in keys)

    def ignores(self, signal: str) -> bool:
        aliases = {"SIGABRT": "SIGIOT", "SIGIO": "SIGPOLL"}
        return bool(signal) and not {"all", signal, aliases.get(signal)}.isdisjoint(self.ignore_signals)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        given = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(given) != 1:
            found = f"it has {' and '.join(given)}" if given else "it has none"
            raise FieldError(given[-1] if given else "", f"a job needs one of {', '.join(KINDS)}; {found}.")
        if not str(getattr(self, given[0])).strip():
            raise FieldError(given[0], "is empty; say what to run.")
        if given[0] in ("sql", "procedure") and not self.connection:
            raise FieldError(
                "connection", f"is required for {given[0]} jobs; name a HOROLOG_CONNECTION_<NAME>."
            )
        stated = self.model_fields_set
        for key, kinds in ONLY_FOR.items():
            if given[0] not in kinds and key in stated and getattr(self, key) != _default(key):
                raise FieldError(key, f"applies only to {' and '.join(kinds)} jobs; remove it.")
        return self

    @model_validator(mode="after")
    def _check_shell(self) -> Self:
        if self.shell and len(self.shell.encode()) > LONGEST_SCRIPT:
            raise FieldError("shell", f"is longer than {LONGEST_SCRIPT:,} bytes; keep the script in a file.")
        if self.shell and len(self.params) > 1:
            [(variable, count)] = Counter(map(param_variable, self.params)).most_common(1)
            if count > 1:
                raise FieldError("params", f"two of them would both be {variable}; rename one.")
        return self

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.min_tasks > self.cap:
            raise FieldError(
                "min_tasks", f"{self.min_tasks} is above max_instances ({self.cap}); raise that."
            )
        if self.mode == "single" and (self.repeat or self.min_tasks):
            raise FieldError("mode", "'single' runs once, so it cannot go with repeat or min_tasks.")
        if self.order and (key := next((key for key in ("schedule", "repeat") if getattr(self, key)), None)):
            raise FieldError(key, "an order job starts only when an order waits; schedule the order instead.")
        if len({lock.name for lock in self.locks}) < len(self.locks):
            raise FieldError("locks", "names a lock twice; keep one.")
        return self


ONLY_FOR = {
    "connection": ("sql", "procedure"),
    "actions": ("sql",),
    "args": ("python",),
    "interpreter": ("shell",),
    "stdin": ("shell",),
}


def _default(key: str) -> object:
    return JobDefinition.model_fields[key].default
