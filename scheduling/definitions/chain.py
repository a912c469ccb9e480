"""Chains, their steps, and the orders that move through them."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from scheduling.definitions.base import Definition, FieldError, Part, Shorthand
from scheduling.definitions.timing import Timing
from scheduling.definitions.traits import Example
from scheduling.definitions.values import Duration, Line, LowerCase, Name, OneOrMany, Params
from scheduling.errors import suggestion


class Step(Part):
    job: Name | None = Field(
        None, description="An order job of the chain's owner. Without one, orders end here."
    )
    name: Name | None = Field(None, description="By default the job's name.")
    next: Name | None = Field(None, description="Where success leads; by default the following step.")
    error: Name | None = Field(None, description="Where a failure leads; by default the order fails.")
    on_error: Annotated[Literal["suspend", "setback"], LowerCase] | None = Field(
        None, description="suspend parks the order here; setback tries again after the job's retries."
    )
    delay: Duration = Field(0, description="How long an order waits before this step.")

    @property
    def label(self) -> str:
        return self.name or self.job or ""


def _folder(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("write the folder's whole path, beginning with /.")
    return path.rstrip("/") or "/"


def _pattern(pattern: str) -> str:
    if "/" in pattern or not pattern.strip():
        raise ValueError('a pattern matches the names within the folder, as "*.csv" does.')
    return pattern


class Watch(Shorthand):
    folder: Annotated[Line, AfterValidator(_folder), Example("/srv/incoming")] = Field(
        description="Each file that arrives in it becomes an order, with its path in the parameter file."
    )
    pattern: Annotated[Line, AfterValidator(_pattern)] = Field("*", description="Which names count.")
    settle: Annotated[Duration, Example("5s")] = Field(5, description="How long a file must be unchanged.")


class ChainDefinition(Definition):
    section = "chain"

    title: Line = ""
    steps: Annotated[
        tuple[Step, ...], Example('{ job = "fetch" }\n{ job = "load", on_error = "suspend" }')
    ] = Field(min_length=1, max_length=1000)
    watch: Watch | None = Field(None, description="A folder whose files become orders.")
    owner: Line | None = Field(None, description="A user's name. Without one, the chain is the operators'.")
    groups: Annotated[tuple[Line, ...], OneOrMany] = Field((), description="Groups that share the chain.")

    @property
    def labels(self) -> list[str]:
        return [step.label for step in self.steps]

    def step(self, label: str) -> Step:
        return self.steps[self.labels.index(label)]

    def after(self, step: Step) -> Step | None:
        following = self.steps[self.labels.index(step.label) + 1 :]
        return self.step(step.next) if step.next else next(iter(following), None)

    def reachable(self, starts: Iterable[str | None], end: str | None) -> list[Step]:
        """The steps that an order may come to from these labels, if it is done after the step `end`."""
        found: dict[str, Step] = {}
        steps, waiting = {step.label: step for step in self.steps}, list(starts)
        while waiting:
            step = steps.get(waiting.pop() or "")
            if step and step.job and step.label not in found:
                found[step.label] = step
                following = None if step.label == end else self.after(step)
                waiting += [step.error, following.label if following else None]
        return list(found.values())

    def ends_in_failure(self, last: str, entry: str | None) -> bool:
        """Whether only an error leads to this last step, for an order that enters at `entry`."""
        return last in self._led_to(entry, by_errors=True) - self._led_to(entry, by_errors=False)

    def _led_to(self, entry: str | None, by_errors: bool) -> set[str]:
        found: set[str] = set()
        steps, waiting = {step.label: step for step in self.steps}, [self.steps[0].label, entry]
        while waiting:
            if (step := steps.get(waiting.pop() or "")) and step.label not in found:
                found.add(step.label)
                following = self.after(step) if step.job else None
                waiting += [following.label if following else None, step.error if by_errors else None]
        return found

    @model_validator(mode="after")
    def _check(self) -> Self:
        labels = self.labels
        for index, step in enumerate(self.steps):
            if not step.label:
                raise FieldError(f"steps.{index}", "needs a job, or a name if orders end there.")
            if step.label in labels[:index]:
                raise FieldError(f"steps.{index}", f"{step.label!r} is there twice; give one a `name`.")
            for key, target in (("next", step.next), ("error", step.error)):
                if target and target not in labels:
                    hint = suggestion(target, labels)
                    raise FieldError(f"steps.{index}.{key}", f"{target!r} is not a step of this chain.{hint}")
        if not self.steps[0].job:
            raise FieldError("steps.0", "the first step needs a job.")
        return self


class OrderDefinition(Definition, Timing):
    """With a schedule the order recurs; without one, `start_at` is its earliest start."""

    section = "order"

    title: Line = ""
    params: Annotated[Params, Example('region = "eu"\nlimit = 500')] = Field(
        {}, description="Values that the steps read and add to."
    )
    priority: Annotated[int, Field(ge=-1_000_000, le=1_000_000)] = Field(0, description="Higher goes first.")
    step: Name | None = Field(None, description="The step at which it enters; by default the first.")
    end_step: Name | None = Field(None, description="It is done once this step has succeeded.")
    suspended: bool = Field(False, description="Add it suspended.")
