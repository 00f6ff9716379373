"""Why a request doesn't fit, for all of the table's device states at once.

A failure is one integer, its code, so that NumPy can find a node's nearest miss with a plain maximum:

    code = reason * 2**40 + how much there is of what ran out
"""

import random
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np
from msgspec.structs import replace

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import Preferences, Request
from aliquot.model.usage import IDLE
from aliquot.placement.choices import check_device
from aliquot.placement.fleet import Rules
from aliquot.placement.prices import Ints
from aliquot.placement.table import DeviceState, Table

FITS = 0
REASON_STEP = 2**40
MOST_FREE = REASON_STEP - 1
_NO_SUCH_DEVICE = Reason.NoSuchDevice * REASON_STEP
_MOST_CACHED_REQUESTS = 32  # A pod that waits is tried again and again, and so are its replicas.
_FEW_STATES = 32  # For so few, NumPy takes longer than asking the fit rule.
_OTHER_IDS = frozenset({""})  # an allow list that no device is on


def code_of(failure: DeviceFitFailure | None) -> int:
    if failure is None:
        return FITS
    return failure.reason * REASON_STEP + min(max(0, failure.free), MOST_FREE)


class DeviceFailures:
    """Good for one generation of the table."""

    def __init__(self, table: Table, rules: Rules) -> None:
        self.generation = table.generation
        self._states = table.states
        self._rules = rules
        self._cache: OrderedDict[Hashable, Ints] = OrderedDict()  # codes by state id, the most recently used last
        self._random = random.Random(0)
        # A spec stands for the states that differ only in their usage. The first is for no device.
        self._spec_ids: dict[int, int] = {}  # by the table's own
        self._specs: list[DeviceState | None] = [None]
        self._spec_tags = [0]
        # By state id: its spec, its tag, and the slots, memory and cores that are used.
        self._columns = np.zeros((5, 1), np.int64)

    def codes(self, request: Request, preferences: Preferences) -> Ints:
        """Return the request's code in each state, by id, on a device whose own id the job doesn't name."""
        selector = preferences.selector(request.kind)
        selector = replace(selector, ids=_OTHER_IDS if selector.ids else frozenset(), not_ids=frozenset())
        key = (request, selector, preferences.idle_only)
        codes = self._cache.pop(key, None)
        if codes is None:
            codes = np.array([_NO_SUCH_DEVICE])
        if len(codes) < len(self._states):
            nameless = Preferences({request.kind: selector}, idle_only=preferences.idle_only)
            codes = np.concatenate([codes, self._new_codes(request, nameless, first_id=len(codes))])
        self._cache[key] = codes
        if len(self._cache) > _MOST_CACHED_REQUESTS:
            self._cache.popitem(last=False)
        return codes

    def tags(self, with_usage: bool) -> Ints:
        """Return a random number for each state, by id. Without usage, states of the same hardware share one."""
        self._catch_up()
        spec_ids, state_tags, *_ = self._columns
        tags: Ints = state_tags if with_usage else np.array(self._spec_tags).take(spec_ids)
        return tags

    def _new_codes(self, request: Request, preferences: Preferences, first_id: int) -> Ints:
        if len(self._states) - first_id <= _FEW_STATES:
            return np.array([self._check(state, request, preferences) for state in self._states[first_id:]])

        self._catch_up()
        spec_ids, _, *used = self._columns[:, first_id:]
        # The reasons up to this one hold however a device is used.
        least_for_usage = (Reason.CardUuidMismatch + 1) * REASON_STEP
        if_idle = np.array([self._check(spec, request, preferences) for spec in self._specs])
        codes: Ints = np.where(if_idle < least_for_usage, if_idle, FITS).take(spec_ids)
        is_open = codes == FITS
        rule = self._rules[request.kind]
        plain = [spec.device if spec and rule.is_plain(spec.device, request) else None for spec in self._specs]
        if any(plain):
            is_plain = np.array([device is not None for device in plain]).take(spec_ids)
            by_usage = _fraction_codes(plain, spec_ids, used, request, preferences.idle_only)
            codes = np.where(is_open & is_plain, by_usage, codes)
            is_open &= ~is_plain
        # Devices that are cut by templates or into instances have few states.
        (open_ids,) = is_open.nonzero()
        codes[open_ids] = [self._check(self._states[id], request, preferences) for id in (open_ids + first_id).tolist()]
        return codes

    def _check(self, state: DeviceState | None, request: Request, preferences: Preferences) -> int:
        if state is None or state.device.kind != request.kind:
            return _NO_SUCH_DEVICE
        rule = self._rules[request.kind]
        return code_of(check_device(rule, state.device, state.used, state.cordoned, request, preferences))

    def _catch_up(self) -> None:
        """Take in the states that the table has gained."""
        added = []
        for state in self._states[self._columns.shape[1] :]:
            assert state is not None, "only the first state is no device"
            used = state.used
            added.append((self._spec_id(state), self._new_tag(), used.slots, used.memory_mib, used.cores))
        if added:
            self._columns = np.concatenate([self._columns, np.array(added).T], axis=1)

    def _spec_id(self, state: DeviceState) -> int:
        spec_id = self._spec_ids.setdefault(state.spec_id, len(self._specs))
        if spec_id == len(self._specs):
            self._specs.append(state._replace(used=IDLE))
            self._spec_tags.append(self._new_tag())
        return spec_id

    def _new_tag(self) -> int:
        return self._random.getrandbits(63)


def _fraction_codes(
    devices: list[Device | None], spec_ids: Ints, used: list[Ints], request: Request, idle_only: bool
) -> Ints:
    """Do `FractionRule.check` for many states at once. `devices` is by spec, and the arrays are by state."""
    sizes = [
        (device.slots, device.memory_mib, device.cores, min(request.memory_on(device), MOST_FREE))
        if device
        else (0, 0, 0, 0)
        for device in devices
    ]
    slots, memory_mib, cores, needed_mib = np.array(sizes).T.take(spec_ids, axis=1)
    used_slots, used_mib, used_cores = used
    free_mib = memory_mib - used_mib
    free_cores = cores - used_cores
    is_shared = used_slots > 0

    # Each line overrides those before it, so the rule's first check is the last here.
    codes = np.full(len(spec_ids), FITS)
    if idle_only:
        np.putmask(codes, is_shared, Reason.ExclusiveDeviceAllocateConflict * REASON_STEP)
    np.putmask(codes, free_cores == 0, Reason.CardComputeUnitsExhausted * REASON_STEP)
    if request.cores == 100:
        np.putmask(codes, is_shared & (cores == 100), Reason.ExclusiveDeviceAllocateConflict * REASON_STEP)
    np.putmask(codes, free_cores < request.cores, Reason.CardInsufficientCore * REASON_STEP + free_cores.clip(0))
    np.putmask(codes, free_mib < needed_mib, Reason.CardInsufficientMemory * REASON_STEP + free_mib.clip(0, MOST_FREE))
    np.putmask(codes, used_slots >= slots, Reason.CardTimeSlicingExhausted * REASON_STEP)
    return codes
