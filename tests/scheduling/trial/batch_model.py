"""What must also be true in a batch: when a run may start, when it must, and when polling ends.

Like the model that it extends, it knows only what the jobs did and what the person asked. Where the manual
leaves two readings, a run may start if either allows it, and must start if both do.
"""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from tests.scheduling.trial.model import GRACE, NOTICE, Model, inputs_of, is_request


class Approval(NamedTuple):
    piece: tuple
    edition: int
    values: dict
    #: How often a job before it had ended by then.
    news: int


class Try(NamedTuple):
    """A failure after which the same work goes on: by a retry, or by polling."""

    row: int
    again_at: datetime
    deadline: datetime | None = None
    #: An edit of another job has moved its job's due times since. It learns that when its next try is due.


class BatchModel(Model):
    def __init__(self, jobs):
        super().__init__(jobs)
        #: The jobs with a schedule of their own; each job's due times; and where each one's period begins.
        self.scheduled, self.due_times, self.begins = set(), {}, {}
        #: The pieces that had nothing to do, and those that may have been excused since an input had nothing.
        self.idle, self.passed = set(), set()
        #: Those that may have been excused with the work that they waited for.
        self.dragged = set()
        #: Those that are done, and that a person has asked for again since.
        self.repeated = set()
        #: Each approval, by the id of the run's first attempt.
        self.approvals, self.editions, self.news = {}, Counter(), Counter()
        #: Each piece's last failure, if it is to go on; and the pieces that a person has hurried since.
        self.tries, self.hurried = {}, set()
        #: When each due time's last poll failed; and those whose poll has only just failed.
        self.tried_at, self.just_tried = {}, set()
        #: What can be seen: the pieces that wait or run, the gaps, and the jobs that are paused or stopped.
        self.live, self.listed, self.inactive = set(), set(), set()
        #: The edition of its job with which each piece last started.
        self.started_with = {}

    # What happens

    def falls_due(self, piece, period):
        times = self.due_times.setdefault(piece[0], [])
        self.begins[piece] = times[-1] if times else piece[1] - period
        times.append(piece[1])

    def starts(self, piece, is_retry):
        super().starts(piece, is_retry)
        self.started_with[piece] = self.editions[piece[0]]

    def is_edited(self, name):
        self.editions[name] += 1
        self.wakes(name)

    def wakes(self, name):
        """What polls may try at once after an edit, a pause or maintenance."""
        self.hurried.update(each for each in self.tries if each[0] == name and self.jobs[name]["poll"])

    def state_after(self, name, status):
        keys = self.jobs[name]
        return "succeeded" if status in (0, *keys["ok_exit_codes"], *keys["skip_exit_codes"]) else "failed"

    def exits(self, piece, status):
        self.news[piece[0]] += 1
        if self.state_after(piece[0], status) == "succeeded":
            self._has_result(piece)
        if status in self.jobs[piece[0]]["skip_exit_codes"]:
            self.idle.add(piece)

    def is_not_yet(self, piece, row, now, first_try):
        keys = self.jobs[piece[0]]
        limit = minutes(keys["start_deadline"])
        self.tries[piece] = Try(row, now + minutes(keys["poll"]), limit and first_try + limit)
        if not is_request(piece):
            self.tried_at[piece] = now

    def will_retry(self, piece, row, now):
        self.tries[piece] = Try(row, now + minutes(self.jobs[piece[0]]["retries"][0]))

    def marks_done(self, piece):
        super().marks_done(piece)
        self.news[piece[0]] += 1
        self._has_result(piece)

    def _has_result(self, piece):
        for each in (self.idle, self.passed, self.repeated):
            each.discard(piece)

    def approves(self, row, piece, values):
        self.approvals[row] = Approval(piece, self.editions[piece[0]], values, self._news_for(piece))

    def _news_for(self, piece):
        return sum(self.news[name] for name, _ in inputs_of(self.jobs[piece[0]]))

    def spread_excuses(self):
        """Note which followers may now be excused for what became of their inputs."""
        for name, keys in self.jobs.items():  # inputs come first
            links = inputs_of(keys)
            for piece in [each for each in self.pieces - self.running if each[0] == name] if links else ():
                for link in links:
                    self._spread_excuse(piece, *link)

    def _spread_excuse(self, piece, name, needs):
        waited_for = set(self._latest(piece, name))
        if waited_for & self.dragged:
            self.dragged.add(piece)
        if needs == "end":
            return
        if waited_for & self.excused or waited_for & self.excusable:
            self.dragged.add(piece)
        if self._has_nothing(piece, name, needs, any):
            self.passed.add(piece)

    def may_be_excused(self, piece):
        return piece in self.excusable or piece in self.passed or piece in self.dragged

    def ends(self, piece, state, is_backfill, is_last):
        super().ends(piece, state, is_backfill, is_last)
        if state != "cancelled":
            self.passed.discard(piece)
            self.dragged.discard(piece)

    # The inputs. `reading` is `any` for what may be so, and `all` for what is sure.

    def _moment(self, piece):
        return self.asked_for.get(piece, piece[1])

    def _latest(self, piece, name):
        """The input's latest due time, or None. A plain run since then may count as one too."""
        until = self._moment(piece)
        due = max((each for each in self.due_times.get(name, ()) if each <= until), default=None)
        since = [each for each in self._between(name, due, until) if each[1].microsecond]
        return [due and (name, due), *since]

    def _between(self, name, after, until):
        own = (each for each in self.pieces if each[0] == name and not is_request(each))
        return [each for each in own if (not after or after < each[1]) and each[1] <= until]

    def _period(self, piece, name, needs):
        """The input's pieces in the run's period, if they count."""
        if needs != "all" or piece[0] not in self.scheduled or is_request(piece):
            return []
        earlier = max((each for each in self.due_times.get(piece[0], ()) if each < piece[1]), default=None)
        return self._between(name, self.begins.get(piece, earlier), piece[1])

    def _is_left_out(self, piece):
        return piece not in self.done and piece not in self.live and piece not in self.listed

    def _is_done(self, piece, reading):
        return piece in self.done and (reading is any or piece not in self.repeated)

    def _is_idle(self, piece, reading):
        if reading is any:
            return not piece or piece in self.idle or piece in self.passed
        if not piece or piece in self.done:
            return not piece or (piece in self.idle and piece not in self.repeated)
        by_a_person = piece in self.excused or piece in self.excusable or piece in self.dragged
        return piece in self.passed and self._is_left_out(piece) and not by_a_person

    def _has_nothing(self, piece, name, needs, reading):
        period = self._period(piece, name, needs)
        worked = [each for each in period if each in self.done and each not in self.idle]
        return not worked and reading(self._is_idle(each, reading) for each in self._latest(piece, name))

    def _has_ended(self, piece, reading):
        return piece not in self.live or self._waits_in_vain(piece, reading)

    def _waits_in_vain(self, piece, reading):
        """Whether it waits for work of the same due time that has failed or was left out."""
        if piece[0] in self.scheduled or piece in self.running or piece in self.tries:
            return False
        if reading is all and piece[0] in self.inactive:  # it waits for its job's pause first
            return False
        return any(
            reading(
                each
                and not self._is_done(each, all if reading is any else any)
                and self._has_ended(each, reading)
                for each in self._latest(piece, name)
            )
            for name, needs in inputs_of(self.jobs[piece[0]])
            if needs != "end"
        )

    def _obstacle(self, piece, name, needs, reading):
        """What of this input the run has to wait for, in words."""
        latest = self._latest(piece, name)
        if needs == "end":
            has_ended = reading(not each or self._has_ended(each, reading) for each in latest)
            return None if has_ended else f"{name} has ended"
        if not reading(self._is_done(each, reading) or self._is_idle(each, reading) for each in latest):
            return f"{name} is done"
        for each in self._period(piece, name, needs):
            counts = reading is all or not each[1].microsecond  # a plain run is no due time of the schedule
            if counts and not (self._is_done(each, reading) or self._is_left_out(each)):
                return f"its period is complete, which lacks {each}"
        return None

    # No run starts too early

    def check_inputs(self, piece, is_retry):
        for name, needs in inputs_of(self.jobs[piece[0]]) if not is_retry else ():
            obstacle = self._obstacle(piece, name, needs, any)
            assert not obstacle, f"{piece} starts before {obstacle}"
            has_nothing = needs != "end" and self._has_nothing(piece, name, needs, all)
            assert not has_nothing, f"{piece} starts although {name} had nothing to do"

    def check_failed_inputs(self, piece, told):
        ends = [name for name, needs in inputs_of(self.jobs[piece[0]]) if needs == "end"]
        assert set(told) <= set(ends), f"{piece} is told that {told} failed"
        for name in ends:
            latest = self._latest(piece, name)
            if name in told:
                assert not all(self._is_done(each, all) for each in latest), f"{piece} is told {name} failed"
            else:
                assert any(each in self.done for each in latest), f"{piece} is not told that {name} failed"

    def check_approval(self, piece, row, values):
        if not self.jobs[piece[0]]["approvers"]:
            return
        approval = self.approvals.get(row)
        assert approval, f"{piece} starts without an approval"
        assert approval.piece == piece, f"{piece} inherits the approval of {approval.piece}"
        assert approval.edition == self.editions[piece[0]], (
            f"{piece} inherits an approval from before an edit"
        )
        assert approval.values == values, f"{piece} starts with {values}, and {approval.values} was approved"

    def check_try(self, piece, row, now):
        """Says whether this start goes on with work that has failed."""
        if not (last := self.tries.pop(piece, None)):
            return False
        assert row == last.row, f"{piece} goes on in another row"
        assert now >= last.again_at or piece in self.hurried, f"{piece} is tried again too soon"
        assert not self._is_out_of_time(piece, last, now), f"{piece} polls past its end"
        return True

    # No run waits for nothing

    def check_told(self, listed, incidents, now, quiet_since):
        self.just_tried = {each for each, at in self.tried_at.items() if now - at < NOTICE - GRACE}
        super().check_told(listed, incidents, now, quiet_since)

    def _needs_nobody(self, piece, gap, since):
        """A try that might have made up for the gap has only just failed, and that failure calls nobody."""
        was_being_made_up = self.may_be_made_up(piece) and any(
            name == piece[0] and piece[1] < due <= since + GRACE for name, due in self.just_tried
        )
        return was_being_made_up or super()._needs_nobody(piece, gap, since)

    def _is_out_of_time(self, piece, last, now):
        if not self.jobs[piece[0]]["poll"]:
            return False
        is_due_again = not is_request(piece) and any(
            due > piece[1] for due in self.due_times.get(piece[0], ())
        )
        return is_due_again or bool(last.deadline and last.deadline < now)

    def check_polling(self, now):
        """Work that polls stays open until its time is up, and is then a gap, unless a person steps in."""
        for piece, last in list(self.tries.items()):
            is_over = self._is_out_of_time(piece, last, now)
            if piece in self.live:
                assert not is_over, f"{piece} polls past its end"
                continue
            del self.tries[piece]
            is_seen_to = piece in self.done or piece in self.excused or piece in self.excusable
            if self.jobs[piece[0]]["poll"] and not (is_seen_to or piece in self.passed):
                assert is_over, f"{piece} has stopped polling before its time"
                assert piece in self.listed, f"{piece} has given up, and is no gap"

    def check_progress(self, rows, requests, now):
        """`rows` has the id of each waiting piece's first attempt, and `requests` those that people see."""
        for piece, row in rows.items():
            keys, last = self.jobs[piece[0]], self.tries.get(piece)
            if piece[0] in self.inactive or now < (last.again_at if last else self._moment(piece)):
                continue
            is_retry = last and not keys["poll"]
            if not is_retry and any(self._obstacle(piece, *link, all) for link in inputs_of(keys)):
                continue
            if keys["approvers"] and piece in requests:
                given = self.approvals.get(row)
                terms = piece, self.editions[piece[0]], self._news_for(piece)
                assert not given or (*given[:2], given.news) != terms, f"{piece} is asked for twice"
                continue
            assert self._waits_its_turn(piece), f"nothing holds {piece}, and it does not start"

    def _waits_its_turn(self, piece):
        """Behind a run from before an edit, or at the cap. A retry keeps its place, and a poll does not."""
        keys, edition = self.jobs[piece[0]], self.editions[piece[0]]
        if any(each[0] == piece[0] and self.started_with[each] != edition for each in self.running):
            return True
        placed = self.running | (set() if keys["poll"] else self.tries.keys() - {piece})
        return sum(each[0] == piece[0] for each in placed) >= (4 if keys["mode"] == "fixed" else 1)


def minutes(duration):
    return duration and timedelta(minutes=int(duration.removesuffix("m")))
