"""What must be true of each piece of work. It knows only what the jobs did and what the person asked.

A piece is a job's name with a due time, or with the token that a request has as its parameter.
"""

from collections import Counter, defaultdict
from datetime import timedelta

GRACE = timedelta(minutes=5)
#: Trouble is looked for once a minute here, and must be seen twice.
NOTICE = GRACE + timedelta(minutes=3)


class Model:
    def __init__(self, jobs):
        self.jobs = jobs
        self.pieces, self.done, self.running = set(), set(), set()
        #: Those that a person left out; and those that a pause or the like may or may not have caught.
        self.excused, self.excusable = set(), set()
        #: How many more starts each piece may have after its first, and how many though it is done.
        self.asked, self.asked_again = Counter(), Counter()
        self.outcomes = defaultdict(list)
        #: Each job's latest due time whose success makes up for earlier ones.
        self.succeeded_until = {}
        self.failures = Counter()
        #: The due times that came while an earlier one of their job was waiting or running.
        self.crowded = set()
        #: The requests that `maintenance end --skip` may have left to a person.
        self.unsure = set()
        self.gap_since = {}
        #: The moment that each request is for.
        self.asked_for = {}

    def starts(self, piece, is_retry):
        assert piece in self.pieces, f"{piece} has started, and is no due time and no request"
        assert piece not in self.running, f"{piece} runs twice at once"
        if is_retry:
            assert self.outcomes[piece][-1] != "succeeded"
        elif piece in self.done:
            assert self.asked_again[piece] > 0, f"{piece} is done, and runs again unasked"
            self.asked_again[piece] -= 1
        elif self.outcomes[piece] or piece in self.excused:
            assert self.asked[piece] > 0, f"{piece} runs again, or runs although it was left out"
            self.asked[piece] -= 1
        self.check_inputs(piece, is_retry)
        self.running.add(piece)
        self.gap_since.pop(piece, None)  # it may fail again before the next check

    def check_inputs(self, piece, is_retry):
        for name in self.jobs[piece[0]].get("after", ()) if not is_request(piece) else ():
            earlier = [each for each in self.done if each[0] == name and not is_request(each)]
            assert any(each[1] <= piece[1] for each in earlier), f"{piece} starts before {name} is done"

    def ends(self, piece, state, is_backfill, is_last):
        name, due = piece
        self.running.remove(piece)
        self.outcomes[piece].append(state)
        if state == "succeeded":
            self.done.add(piece)
            if not (is_request(piece) or is_backfill):
                self.succeeded_until[name] = max(due, self.succeeded_until.get(name, due))
        elif state != "cancelled" and is_last:
            self.excused.discard(piece)
            self.excusable.discard(piece)

    def marks_done(self, piece):
        self.done.add(piece)

    def may_be_excused(self, piece):
        return piece in self.excusable

    def may_be_made_up(self, piece):
        return not is_request(piece) and self.jobs[piece[0]]["catch_up"] != "all"

    def is_made_up(self, piece):
        return self.may_be_made_up(piece) and piece[1] < self.succeeded_until.get(piece[0], piece[1])

    def check_statuses(self, live, listed):
        """`live` has the pieces that wait or run, and `listed` each one's row of `jobs gaps --all`."""
        assert listed.keys() <= self.pieces, f"{listed.keys() - self.pieces} are listed, and are no work"
        for piece in self.pieces:
            gap = listed.get(piece)
            if piece in self.done or piece in live or piece in self.excused:
                assert not gap, f"{piece} is done, open or excused, and is listed as {gap}"
            elif not gap:
                assert self.may_be_excused(piece), f"{piece} is neither done, open, excused nor listed"
            else:
                assert bool(gap["closed"]) == self.is_made_up(piece), f"{piece} is listed as {gap}"
                self._check_cause(piece, gap)

    def _check_cause(self, piece, gap):
        if is_request(piece):
            may_be_dropped = gap["reason"] == "start_deadline" or piece in self.unsure
            assert self.outcomes[piece] or may_be_dropped, f"the request {piece} was dropped: {gap}"
        elif gap["reason"] == "max_instances":
            assert piece in self.crowded, f"{piece} gave way to other work than its job's due times: {gap}"

    def check_told(self, listed, incidents, now, quiet_since):
        """`incidents` have been sent to someone. Since `quiet_since`, there was a Beat and no maintenance."""
        self.gap_since = {piece: self.gap_since.get(piece, now) for piece in listed}
        for piece, gap in listed.items():
            since = self.gap_since[piece]
            if now - max(since, quiet_since) < NOTICE or self._needs_nobody(piece, gap, since):
                continue
            own = [each for each in incidents if each.job.name == piece[0]]
            is_told = any(not each.closed_at or (gap["closed"] and each.closed_at >= since) for each in own)
            assert is_told, f"nobody was told of {piece}: {gap}"

    def _needs_nobody(self, piece, gap, since):
        name, due = piece
        keys = self.jobs[name]
        if not self.may_be_made_up(piece):
            return False
        if gap["closed"]:  # it is told afterwards only if it was overdue from the first
            return gap["reason"] != "max_backlog" and not (gap["reason"] == "outage" and since - due > NOTICE)
        gave_way = gap["reason"] in ("max_instances", "replaced", "paused")  # a pause drops a retry
        is_caught_up = keys["catch_up"] == "latest" and (
            gap["reason"] == "maintenance" or (gap["reason"] == "outage" and since - due < GRACE)
        )
        is_counted = gap["state"] == "failed" and keys["alert_after"] > 1
        is_being_made_up = any(
            each[0] == name and not is_request(each) and each[1] > due for each in self.running
        )
        return gave_way or is_caught_up or is_counted or is_being_made_up

    def check_no_false_alarm(self, listed, live, incidents, inactive):
        troubled = {piece[0] for piece in live} | {
            piece[0] for piece, gap in listed.items() if not gap["closed"]
        }
        for incident in incidents:
            name = incident.job.name
            assert incident.closed_at or name in troubled | inactive, f"{name} has no gap: {incident.message}"


def inputs_of(keys):
    """The name of each job in `after`, with what is needed of it."""
    links = keys.get("after", ())
    return [(link, "all") if isinstance(link, str) else (link["job"], link["needs"]) for link in links]


def is_request(piece):
    return isinstance(piece[1], str)
