"""A fair sample of the running device pods, from which a new scheduler learns the mix. No I/O."""

import random
from contextlib import suppress

from aliquot.placement.mix import WINDOW, Mix
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


class Sample:
    """A reservoir sample. Pods are listed by namespace, so the last few thousand would be one team's."""

    def __init__(self) -> None:
        self._pods: list[Pod] = []
        self._seen = 0
        self._random = random.Random(0)

    def add(self, pod: Pod) -> None:
        self._seen += 1
        if len(self._pods) < WINDOW:
            self._pods.append(pod)
            return
        index = self._random.randrange(self._seen)
        if index < WINDOW:
            self._pods[index] = pod

    def teach(self, mix: Mix, reader: PodReader) -> None:
        """Show the mix the sampled pods, oldest first."""
        for pod in sorted(self._pods, key=lambda pod: pod.metadata.creation_timestamp or ""):
            teach_one(mix, reader, pod)


def teach_one(mix: Mix, reader: PodReader, pod: Pod) -> None:
    with suppress(InputError):
        if request := reader.read(pod).job_request:
            mix.learn(pod.metadata.uid, request)
