"""The scores that kube-scheduler adds to its own, for the pods whose node the filter doesn't choose. No I/O.

Those are the device pods that have a soft preference, and the CPU pods, which ask for no device. `manifests.py` weighs
the scores so that any difference in a pod's preferences outweighs all of ours, and any in ours outweighs all the rest.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Struct

from aliquot.kube.scheduler.cache import AssumedPod, SchedulerCache
from aliquot.model.request import JobRequest
from aliquot.podspec.host_requests import host_requests
from aliquot.podspec.pod import Pod
from aliquot.support.errors import InputError

# How long other pods wait to learn where kube-scheduler put one. That takes milliseconds, unless it needs a new volume.
CHOICE_S = 0.5


class Ranking(Struct, frozen=True):
    """A node that is left out comes last."""

    first: Collection[str] = ()  # which are equally good
    then: Sequence[str] = ()  # from the best to the worst

    def __len__(self) -> int:
        return len(self.first) + len(self.then)


class Ranker:
    """kube-scheduler chooses for one pod at a time, so only the latest is remembered."""

    def __init__(self, cache: SchedulerCache) -> None:
        self._cache = cache
        self._latest_uid = ""
        self._filtered: Sequence[str] = ()
        self._choice_due = 0.0

    def leave_choice(self, uid: str, now: float, filtered: Sequence[str] = ()) -> None:
        """Take note that kube-scheduler will choose a pod's node. `filtered` has a device pod's, the best first."""
        self._latest_uid = uid
        self._filtered = filtered
        self._choice_due = now + CHOICE_S

    def is_latest(self, pod: Pod) -> bool:
        return pod.metadata.uid == self._latest_uid

    def awaits_choice(self, now: float) -> bool:
        """Whether the next decision should wait, because kube-scheduler has put a pod on a node and not said which.

        It binds in the background. In a burst, the next pod would otherwise be packed as if that one took no room.
        """
        assumed = self._cache.assumed_pod(self._latest_uid)
        return assumed is not None and assumed.allocation is None and now < self._choice_due

    def rank(self, pod: Pod, nodes: Sequence[str], now: float) -> Ranking:
        uid = pod.metadata.uid
        if self.is_latest(pod) and self._filtered:
            self._choice_due = now + CHOICE_S
            return Ranking(then=self._filtered)
        request = self._cpu_request(pod)
        if request is None or self._cache.may_be_bound(uid):
            return Ranking()
        self._cache.forget_pod(uid)
        self._cache.placer.mix.learn(uid, request)
        if pod.spec.has_soft_preference():
            return self._rank_every_node(pod, request, nodes, now)
        return self._choose(pod, request, nodes, now)

    def _cpu_request(self, pod: Pod) -> JobRequest | None:
        """Return what a CPU pod asks for, or None for any other pod."""
        with suppress(InputError):
            if self._cache.reader.read(pod).job_request is None:
                cpu_milli, host_memory_bytes = host_requests(pod.spec)
                return JobRequest((), cpu_milli=cpu_milli, host_memory_bytes=host_memory_bytes)
        return None

    def _choose(self, pod: Pod, request: JobRequest, nodes: Sequence[str], now: float) -> Ranking:
        """Name the nodes that have no devices. Failing those, name the policy's choice and assume the pod there."""
        traits = self._cache.node_traits
        least_tainted = next(traits.least_tainted_first(nodes, pod.spec), ())
        if cpu_only := traits.cpu_only_among(least_tainted):
            return Ranking(cpu_only)  # It starves no device on any, so kube-scheduler's own scores decide.
        allocation = self._cache.placer.place(request, traits.offering_among(least_tainted))
        if allocation is None:
            return Ranking()
        # kube-scheduler binds it without us. Should it choose another node after all, the watch corrects this.
        self._cache.fleet.hold(pod.metadata.uid, allocation)
        self._cache.assume_pod(AssumedPod(pod, request, now, allocation))
        return Ranking([allocation.node])

    def _rank_every_node(self, pod: Pod, request: JobRequest, nodes: Sequence[str], now: float) -> Ranking:
        """Rank the nodes that have no devices first, and then the others in the policy's order."""
        traits = self._cache.node_traits
        candidates = traits.offering_among(nodes)
        if 2 * len(candidates) > len(traits.every_offering()):
            # Looking up so many names costs more than ranking all. kube-scheduler passes over those it didn't offer.
            candidates = traits.every_offering()
        ranked = self._cache.placer.fitting(request, candidates)
        if ranked:
            self._cache.assume_pod(AssumedPod(pod, request, now))
            self.leave_choice(pod.metadata.uid, now)
        return Ranking(traits.cpu_only_among(nodes), ranked)
