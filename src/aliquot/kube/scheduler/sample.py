"""A fair sample of the running device pods, from which a new scheduler learns the mix. No I/O."""

import random
from contextlib import suppress

import msgspec

from aliquot.placement.mix import WINDOW, Mix
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


class Sample:
    """A reservoir sample. Pods are listed by namespace, so the last few thousand would be one team's."""

    def __init__(self) -> None:
        # Encoded, since thousands of whole pods would leave the heap full of small holes. Each request's node names
        # would then be strewn over those, and take twice as long to read.
        self._pods: list[bytes] = []
        self._seen = 0
        self._random = random.Random(0)

    def add(self, pod: Pod) -> None:
        self._seen += 1
        if len(self._pods) < WINDOW:
            self._pods.append(msgspec.json.encode(pod))
            return
        index = self._random.randrange(self._seen)
        if index < WINDOW:
            self._pods[index] = msgspec.json.encode(pod)

    def teach(self, mix: Mix, reader: PodReader) -> None:
        """Show the mix the sampled pods, oldest first."""
        for encoded in sorted(self._pods, key=lambda encoded: _decode(encoded).metadata.creation_timestamp or ""):
            teach_one(mix, reader, _decode(encoded))


def _decode(encoded: bytes) -> Pod:
    return msgspec.json.decode(encoded, type=Pod)


def teach_one(mix: Mix, reader: PodReader, pod: Pod) -> None:
    with suppress(InputError):
        if request := reader.read(pod).job_request:
            mix.learn(pod.metadata.uid, request)
