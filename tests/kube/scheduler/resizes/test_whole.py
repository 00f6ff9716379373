"""Pods with whole GPUs that ask to be resizable. A GPU here has 16000 MiB."""

import pytest

from aliquot.config.config import Config
from aliquot.kube.objects.resizes import Record
from aliquot.kube.webhook.admission import admit
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.resizable import RESIZABLE_ANNOTATION
from aliquot.podspec.right_sizing import MODE_ANNOTATION
from aliquot.support.documents import convert
from aliquot.support.errors import InputError
from tests.helpers import gpu, npu, pod
from tests.kube.scheduler.resizes.resizing import ResizingWorld, sliced

ASKS = {RESIZABLE_ANNOTATION: "true"}


@pytest.mark.parametrize(
    ("annotations", "mark"),
    [
        ({}, {}),
        (ASKS, {"resizable": True}),
        ({MODE_ANNOTATION: "auto"}, {"resizable": True}),
        ({MODE_ANNOTATION: "initial"}, {}),
        ({MODE_ANNOTATION: "auto", RESIZABLE_ANNOTATION: "false"}, {}),
    ],
)
def test_only_the_grant_of_a_pod_that_opts_in_is_marked(annotations, mark):
    world = ResizingWorld()
    world.run(pod(gpu(), name="a", annotations=annotations))
    assert world.grant("a") == {"id": "n/0", "kind": "nvidia", "index": 0, "memory_mib": 16000, "cores": 100} | mark


def test_the_answer_says_when_all_of_the_compute_keeps_others_from_the_rest_of_the_memory():
    world = ResizingWorld()
    world.run(pod(gpu(), name="a", annotations=ASKS))
    for size, strands in [((4000, None), True), ((16000, None), False), ((4000, 50), False), ((None, 100), True)]:
        assert world.resize("a", *size) is None
        assert world.read(Record, "a").answer.strands_memory == strands
    assert not world.start_bind(sliced("b", 1000))


@pytest.mark.parametrize(
    ("limits", "annotations", "reason"),
    [
        (gpu(), {RESIZABLE_ANNOTATION: "yes"}, """is 'yes'. Write "true" or "false"."""),
        (npu("910B3"), ASKS, "a whole NPU, with no limiter. Ask for a soft slice"),
        (npu("910B3", memory=16000), ASKS, "the template vir05_1c_16g.*Ask for a soft slice"),
        (gpu(mem=5000), ASKS | {"nvidia.com/vgpu-mode": "mig"}, "a MIG instance.*not in MIG mode"),
    ],
)
def test_an_annotation_that_could_have_no_effect_is_refused(limits, annotations, reason):
    with pytest.raises(InputError, match=reason):
        admit(convert(pod(limits, annotations=annotations), Pod), PodReader(Config()))


@pytest.mark.parametrize("limits", [gpu(), gpu(mem=5000)])
def test_a_gpu_or_a_slice_of_one_is_admitted_with_no_warning(limits):
    assert admit(convert(pod(limits, annotations=ASKS), Pod), PodReader(Config())).warnings == ()
