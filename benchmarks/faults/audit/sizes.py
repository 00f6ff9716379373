"""Follows the size of each bound pod's slices, which may change only by a step that someone asked for."""

import json
from collections import Counter
from typing import NamedTuple

GRANT = "grant.aliquot.io/"
REQUEST, RECORD = "aliquot.io/resize", "scheduler.aliquot.io/resize"
REPORT, WISH = "agent.aliquot.io/resized", "agent.aliquot.io/wish"
_CHANGING = ("memory_mib", "borrowed_mib", "ceiling_mib", "cores")


class Size(NamedTuple):
    """Of one slice."""

    limit_mib: int
    guaranteed_mib: int
    cores: int


class Step(NamedTuple):
    number: int
    sizes: tuple[Size, ...]
    yielding: bool  # Each limit goes down only as far as what is held.
    request: str | None


class State(NamedTuple):
    """A pod's sizes from one write until the next that changes them."""

    revision: int
    at: float
    granted: tuple[Size, ...]
    step: Step | None

    @property
    def set_aside(self):
        """The greater of each figure, since either size may hold."""
        if not self.step:
            return self.granted
        return tuple(Size(*map(max, old, new)) for old, new in zip(self.granted, self.step.sizes, strict=True))

    @property
    def borrows(self):
        return any(size.limit_mib > size.guaranteed_mib for size in self.set_aside)

    @property
    def takes_back(self):
        """Whether its step asks for a loan back. One that only tries the limiter out is yielding too."""
        return bool(self.step and self.step.yielding and self.step.sizes != self.granted)

    def allows(self, sizes):
        return sizes == self.granted or self.is_outcome(sizes)

    def is_outcome(self, sizes):
        """Whether the step can lead to these sizes."""
        if not self.step or len(sizes) != len(self.granted):
            return False
        if not self.step.yielding:
            return sizes == self.step.sizes
        triples = zip(self.step.sizes, sizes, self.granted, strict=True)
        return all(
            least.limit_mib <= now.limit_mib <= old.limit_mib and now[1:] == old[1:] for least, now, old in triples
        )


class Notes(NamedTuple):
    """What one version of a pod says. An annotation that is missing is empty."""

    grants: dict  # their texts, by container
    request: dict
    record: dict
    report: dict
    wish: dict

    @classmethod
    def of(cls, pod):
        annotations = pod["metadata"].get("annotations", {})
        grants = {key.removeprefix(GRANT): text for key, text in annotations.items() if key.startswith(GRANT)}
        return cls(grants, *(json.loads(annotations.get(key, "{}")) for key in (REQUEST, RECORD, REPORT, WISH)))

    @property
    def step(self):
        return self.record.get("step")

    @property
    def open_request(self):
        is_answered = self.record.get("answer", {}).get("request") == self.request.get("id")
        return None if is_answered or not self.request else self.request

    @property
    def open_wish(self):
        return self.wish if self.wish and self.wish["number"] != self.record.get("wish") else None


def sizes_of(pieces):
    return tuple(
        Size(piece["memory_mib"], piece["memory_mib"] - piece.get("borrowed_mib", 0), piece.get("cores", 0))
        for piece in pieces
    )


def _fixed_part(pieces):
    return [{key: value for key, value in piece.items() if key not in _CHANGING} for piece in pieces]


class PodSizes:
    """The churn resizes only a pod's first container. Any other's grant may never change."""

    def __init__(self, name, job, change, happened: Counter):
        """`change` is the pod's bind. `happened` counts each sort of thing that becomes of any pod's size."""
        self.name, self.job = name, job
        self.container = job.asks[0].container
        self.notes = Notes.of(change.pod)
        self.device_ids = [piece["id"] for piece in self._pieces(self.notes)]
        self.states = [State(change.revision, change.at, sizes_of(self._pieces(self.notes)), None)]
        self.refused_steps = set()  # their numbers
        self.asked = []  # [from when, until when, MiB, percent] for each time that it asked for a guarantee
        self._happened = happened

    @property
    def now(self):
        return self.states[-1]

    def between(self, first, last):
        """The states that it had at some time from one revision to another."""
        return self._within(first, last, lambda state: state.revision)

    def during(self, since, until):
        return self._within(since, until, lambda state: state.at)

    def _within(self, first, last, key):
        earlier = [state for state in self.states if key(state) <= first]
        return [*earlier[-1:], *(state for state in self.states if first < key(state) <= last)]

    def unfinished(self):
        """What the pod still waits for, if anything."""
        return self.notes.step or self.notes.open_request or self.notes.open_wish

    def stop_asking(self, at):
        if self.asked:
            self.asked[-1][1] = min(self.asked[-1][1], at)

    def follow(self, change):
        """Return what is wrong with a new version of the pod."""
        old, new = self.notes, Notes.of(change.pod)
        if new == old:
            return []
        before, self.notes = self.now, new
        faults = [*self._grant_faults(before, old, new), *self._answer_faults(old, new)]
        step = before.step if new.step == old.step else None
        if new.step and new.step != old.step:
            step, fault = self._begun(old, new)
            faults += [fault] if fault else []
        granted = sizes_of(self._pieces(new))
        if len(granted) == len(before.granted) and (granted, step) != (before.granted, before.step):
            self.states.append(State(change.revision, change.at, granted, step))
        self._note_asking(old, new, change.at)
        return [f"{fault}, in {self.name} at revision {change.revision}" for fault in faults]

    def _pieces(self, notes):
        return json.loads(notes.grants.get(self.container, '{"devices": []}'))["devices"]

    def _but_for_sizes(self, notes):
        grant = json.loads(notes.grants.get(self.container, "{}"))
        return notes.grants | {self.container: grant | {"devices": _fixed_part(self._pieces(notes))}}

    def _grant_faults(self, before, old, new):
        has_ended = before.step and new.step != old.step
        is_reported = has_ended and old.report.get("step") == before.step.number
        if has_ended and not is_reported:
            yield "freed early: a step ended before its node had reported on it"
        if not is_reported or "refusal" in old.report:
            if is_reported:
                self.refused_steps.add(before.step.number)
            if new.grants != old.grants:
                yield "wrong grant: it changed, and no step that was carried out has ended"
            return
        granted = sizes_of(self._pieces(new))
        is_as_reported = [size.limit_mib for size in granted] == old.report.get("limits_mib")
        if before.is_outcome(granted) and is_as_reported and self._but_for_sizes(old) == self._but_for_sizes(new):
            self._happened.update(_changes(before, granted))
        else:
            yield f"wrong grant: {before.step} ended with {new.grants}"

    def _answer_faults(self, old, new):
        answer = new.record.get("answer")
        if not answer or answer == old.record.get("answer"):
            return
        if refusal := answer.get("refusal"):
            self._happened[_cause(refusal)] += 1
        is_its_step = old.step and not new.step and old.step.get("request") == answer["request"]
        is_carried_out = bool(is_its_step and "refusal" not in old.report)
        if is_carried_out == bool(refusal):
            yield f"wrong answer: {answer} is not what became of the request"

    def _begun(self, old, new):
        """Return the step that has just been written, and what is wrong with it."""
        written = new.step
        step = Step(written["number"], sizes_of(written["slices"]), "yielding" in written, written.get("request"))
        is_same_slices = _fixed_part(written["slices"]) == _fixed_part(self._pieces(new))
        if written["container"] != self.container or not is_same_slices or not self.job.program:
            return None, f"wrong step: {written} is for what can't be resized, or nobody asked about"
        pairs = zip(self.now.granted, step.sizes, strict=True)
        if all(self._is_asked_for(step, before, after, old) for before, after in pairs):
            return step, None
        return step, f"unasked change: from {self.now.granted} to {step}"

    def _is_asked_for(self, step, before, after, notes):
        if step.request:
            request = notes.open_request
            return bool(request) and request["id"] == step.request and after == _requested(before, request)
        if after.cores != before.cores or after.guaranteed_mib < before.guaranteed_mib:
            return False
        if step.yielding:
            return after.guaranteed_mib == before.guaranteed_mib and after.limit_mib <= before.limit_mib
        if not notes.open_wish or after.limit_mib < before.limit_mib:
            return False
        if after.guaranteed_mib > before.guaranteed_mib:
            return after.limit_mib == after.guaranteed_mib <= self.job.cut_from_mib
        return after.limit_mib <= max(before.limit_mib, self.job.ceiling_mib)

    def _note_asking(self, old, new, at):
        if old.open_request and new.request != old.request:
            self._happened["superseded" if new.request else "withdrawn"] += 1
        asks = [(notes.open_request, self.job.cut_from_mib and notes.open_wish) for notes in (old, new)]
        if asks[0] == asks[1]:
            return
        self.stop_asking(at)
        request, wish = asks[1][0] or {}, asks[1][1]
        if request or wish:
            memory_mib = max(request.get("memory_mib", 0), self.job.cut_from_mib if wish else 0)
            self.asked.append([at, float("inf"), memory_mib, request.get("cores", 0)])


def _requested(before, request):
    """A loan stays through a resize, unless memory is being cut."""
    guaranteed_mib = request.get("memory_mib", before.guaranteed_mib)
    kept_mib = before.limit_mib if guaranteed_mib >= before.guaranteed_mib else 0
    return Size(max(guaranteed_mib, kept_mib), guaranteed_mib, request.get("cores", before.cores))


def _changes(before, granted):
    """The sorts of change that a step has made."""
    old, new = before.granted[0], granted[0]
    is_requested = before.step.request is not None
    more_mib, more_cores = new.guaranteed_mib - old.guaranteed_mib, new.cores - old.cores
    sorts = {
        "grown": is_requested and max(more_mib, more_cores) > 0,
        "shrunk": is_requested and min(more_mib, more_cores) < 0,
        "grown and shrunk at once": more_mib * more_cores < 0,
        "cut undone": not is_requested and more_mib > 0,
        "lent": not more_mib and new.limit_mib > old.limit_mib,
        "given back": not more_mib and new.limit_mib < old.limit_mib,
        "held on to": before.takes_back and new.limit_mib > new.guaranteed_mib,
    }
    return [sort for sort, applies in sorts.items() if applies]


def _cause(refusal):
    is_over_quota = "ResourceQuota" in refusal["message"] or "ceiling of the team" in refusal["message"]
    return f"refused: {'over quota' if is_over_quota else refusal['cause']}"
