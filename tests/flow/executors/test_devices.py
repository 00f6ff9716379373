"""Tasks that ask for Ascend chips, and the names under which pods ask for devices."""

import pytest

from aliquot.flow.executors.device_limits import device_limits
from aliquot.flow.settings.profiles import parse_profile
from aliquot.flow.settings.resources import combine, parse_settings
from aliquot.support.errors import InputError

CHIP = "huawei.com/Ascend910B3"


def limits(**written):
    return device_limits(combine([parse_settings(written)]))


def test_limits():
    assert limits(npu_type="910B3") == {}
    assert limits(npus=2, npu_type="910b3") == {CHIP: 2}
    sliced = limits(npu_memory="8Gi", npu_cores=20, npu_type="Ascend910B3")
    assert sliced == {CHIP: 1, f"{CHIP}-memory": 8192, f"{CHIP}-core": 20}
    assert limits(gpu_cores=30) == {"nvidia.com/gpu": 1, "nvidia.com/gpucores": 30, "nvidia.com/gpumem-percentage": 30}


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ({"npus": 1}, "Set npu_type"),
        ({"npus": 1, "npu_type": "910B33"}, "Did you mean 910B3"),
        ({"npus": 2, "npu_memory": "8Gi", "npu_type": "910B3"}, "Ask for one chip"),
        ({"npu_memory": "800Gi", "npu_type": "910B3"}, "Ask for less"),
        ({"npus": 1, "gpu_memory": "1Gi"}, "GPUs or Ascend chips"),
    ],
)
def test_a_request_that_no_node_could_meet_is_refused(written, says):
    with pytest.raises(InputError, match=says):
        limits(**written)


def test_a_profile_can_give_a_gpu_task_a_chip():
    resources = parse_profile("local", b"[profiles.local.labels.gpu]\nnpus = 2").resources(
        "fit", ["gpu"], {"gpu_memory_mib": 100}
    )
    assert (resources.npus, resources.uses_gpu, resources.gpu_memory_mib) == (2, False, None)


def test_a_local_task_gets_chips_where_there_are_some_and_others_see_none(project, new_lab):
    project.write("flow.py", """
        show = shell("show", 'echo "${ASCEND_RT_VISIBLE_DEVICES-all}"')
        main = workflow(lambda: [each.result().read_text() for each in (show.with_options(npus=2)(n=0), show(n=1))])
    """)  # fmt: skip
    assert "there is no Ascend chip here" in project.run().stderr
    project.env = new_lab("2xAscend910B3").env
    assert project.result() == ["0,1\n", "\n"]  # The CPU's result is not reused.


def test_a_local_task_gets_a_soft_slice_of_a_chip():
    resources = combine([parse_settings({"npu_memory": "17Gi", "npu_cores": 30})])
    assert resources.slice_flags() == ["--npus=1", "--memory=17408", "--cores=30"]


def test_a_pods_annotation_allows_soft_slices_of_several_chips():
    soft = {"metadata": {"annotations": {"huawei.com/vnpu-mode": "hami-core"}}}
    assert limits(npus=2, npu_memory=5000, npu_type="910B3", pod=soft) == {CHIP: 2, f"{CHIP}-memory": 5000}
