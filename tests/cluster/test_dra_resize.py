"""Resizing and borrowing under DRA."""

from tests.claims import claim_spec, claim_template, claiming
from tests.cluster.cluster import PODS
from tests.cluster.dra import TEMPLATES
from tests.cluster.holder import Holder, resize, start_holder
from tests.helpers import eventually, gpu


def test_a_pod_with_limits_is_resized_and_borrows(dra):
    train = start_holder(dra, "train", dra.device("nvidia"), 4096, annotations={"aliquot.io/memory-ceiling": "8Gi"})
    eventually(lambda: train.hold(7000))
    assert not train.hold(10000)
    resize(dra, "train", "--memory", "12Gi")
    assert (train.hold(10000), train.size_mib()) == (True, 12288)


def test_a_written_claim_is_resized_for_all_of_its_containers(dra):
    parameters = {"apiVersion": "aliquot.io/v1", "kind": "Slice", "memory": "4Gi"}
    dra.admin.post(TEMPLATES, claim_template("slice", claim_spec(**parameters)))
    containers = [dra.python(name, None, "-m", "tests.cluster.holder", name) for name in ("first", "second")]
    for each in containers:
        each["resources"]["claims"] = [{"name": "gpu"}]
    dra.admin.post(
        PODS, dra.runnable(claiming("train", template="slice", containers=containers, volumes=dra.python_volumes()))
    )
    first, second = Holder("first"), Holder("second")
    assert (first.hold(3000), second.hold(3000)) == (True, False)
    resize(dra, "train", "--memory", "8Gi")
    assert (second.hold(3000), second.hold(6000)) == (True, False)


def test_a_mig_instance_is_refused_with_the_reason(dra):
    dra.create("train", gpu(mem=9000), annotations={"nvidia.com/vgpu-mode": "mig"})
    assert "a MIG instance (1g.10gb)" in resize(dra, "train", "--memory", "12Gi", status=2).stderr
