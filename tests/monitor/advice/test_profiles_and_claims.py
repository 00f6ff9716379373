"""Advice for MIG instances and for written claims, from the series that the exporter gives for them."""

import random
import re

import pytest

from aliquot.monitor.advice.cluster import Reader
from aliquot.monitor.advice.prometheus import Series
from aliquot.monitor.advice.report import advise, cells
from aliquot.monitor.advice.rules import Rules
from aliquot.podspec.claim_requests import device_class, read_claims, with_record
from aliquot.podspec.pod import Pod
from aliquot.support.documents import convert, load_documents
from aliquot.vendors.nvidia.mig import offer_mig_gpu, profile_for
from aliquot.vendors.nvidia.mig_cards import KNOWN_CARDS
from tests.helpers import pod
from tests.kube.owners.bound_pods import user
from tests.kube.world import READER

MIB = 2**20
A100 = "NVIDIA A100-SXM4-80GB"
RULES = Rules(least_hours=0.05, slowdown=10)  # so that only the mean use decides


class Steady:
    """Answers as a Prometheus would in which every series is constant."""

    def __init__(self):
        self.series = []

    def add(self, pod, limit=None, cap=None, memory=None, busy=None, **labels):
        """Sizes are in MiB and percent."""
        labels = {"UUID": "GPU-0", "modelName": A100, "namespace": "ml", "pod": pod, "container": "main"} | labels
        figures = {"memory_limit_bytes": limit, "memory_used_bytes": memory}
        ratios = {"compute_limit_ratio": cap, "compute_used_ratio": busy}
        for values, scale in ((figures, MIB), (ratios, 0.01)):
            self.series += [(f"aliquot_slice_{k}", labels, v * scale) for k, v in values.items() if v is not None]
        return self

    def add_instance(self, pod, profile, memory, busy, model=A100, **labels):
        """`busy` is in percent of the instance."""
        sevenths = int(profile[0]) / 7
        limit = {each.name: each.memory_mib for each in KNOWN_CARDS.get(model, KNOWN_CARDS[A100])}[profile]
        labels |= {"GPU_I_PROFILE": profile, "GPU_I_ID": pod, "modelName": model}
        self.series.append(("DCGM_FI_DEV_FB_USED", {"UUID": "GPU-0", "pod": pod} | labels, memory))
        return self.add(pod, limit, 100 * sevenths, memory, None if busy is None else busy * sevenths, **labels)

    def select(self, metric):
        return metric

    def between(self, query, start, end, step_s):
        asked = re.findall(r"_over_time\((\w+)", query)
        times = range(start, end + 1, step_s)
        return [
            Series(labels, [(t, str(value)) for t in times]) for name, labels, value in self.series if name in asked
        ]

    def report(self, rules=RULES):
        reader = Reader(self, 0, 300)
        report = advise("test", list(reader.runs()), rules, {"": 1})
        assert not reader.left_out
        return report

    def advice(self):
        (advice,) = self.report().workloads
        return advice


def request_of(manifest):
    return READER.read(manifest).job_request.containers[0].request


def claimed_request(text, kind="nvidia"):
    (opaque,) = load_documents(text)
    exactly = {"deviceClassName": device_class(READER.config.kinds[kind])}
    devices = {
        "requests": [{"name": "any", "exactly": exactly}],
        "config": [{"opaque": {"driver": "aliquot.io", **opaque}}],
    }
    asker = convert(pod(containers=[user("a")], resourceClaims=[{"name": "gpu", "resourceClaimName": "c"}]), Pod)
    return request_of(with_record(asker, read_claims(asker, {"gpu": {"devices": devices}}, READER)))


@pytest.mark.parametrize(
    ("profile", "memory", "busy", "advised"),
    [
        ("3g.40gb", 3000, 10, "1g.10gb"),
        ("3g.40gb", 12000, 10, "1g.20gb"),
        ("3g.40gb", 3000, 50, "2g.20gb"),
        ("3g.40gb", 17000, 10, None),  # With headroom it needs more than 20 GB.
        ("3g.40gb", 3000, 99, None),
        ("3g.40gb", 3000, None, None),
        ("1g.20gb", 3000, None, "1g.10gb"),  # The compute is the same.
        ("1g.10gb", 500, 0, None),
        ("7g.80gb", 30000, 30, "3g.40gb"),
    ],
)
def test_an_instance_is_advised_the_smallest_profile_that_holds(profile, memory, busy, advised):
    advice = Steady().add_instance("p", profile, memory, busy).advice()
    assert (advice.asked.template, advice.suggested and advice.suggested.template) == (profile, advised)
    assert cells(advice)[-1] == (f"MIG {advised}" if advised else "keep")


@pytest.mark.parametrize(("busy", "advised"), [(6, "2g.20gb"), (20, None)])
def test_by_default_fewer_cores_are_advised_only_where_longer_kernels_cost_little(busy, advised):
    (advice,) = Steady().add_instance("p", "3g.40gb", 3000, busy).report(Rules(least_hours=0.05)).workloads
    assert (advice.suggested and advice.suggested.template) == advised
    assert "fewer cores make each kernel longer" in advice.notes[0]


@pytest.mark.parametrize("model", KNOWN_CARDS)
def test_what_is_advised_rounds_to_a_smaller_instance_that_holds_the_use(model):
    choose, resized = random.Random(model), 0
    device = offer_mig_gpu(READER.config.offer, "GPU-0", model, 0, KNOWN_CARDS[model])
    for _ in range(40):
        now = choose.choice(device.mig)
        memory, busy = choose.randint(1, now.memory_mib), choose.choice([None, 0, choose.uniform(0, 100)])
        claim = choose.choice([{}, {"claim": "gpu.any"}])
        advice = Steady().add_instance("p", now.name, memory, busy, model, **claim).advice()
        if not advice.request:
            continue
        resized += 1
        (written,) = load_documents(advice.request)
        request = claimed_request(advice.request) if claim else request_of(convert(pod(written["limits"]), Pod))
        then = profile_for(device, request)
        assert now.name != then.name == advice.suggested.template
        assert 1.2 * memory <= then.memory_mib <= now.memory_mib
        assert now.cores * (100 if busy is None else busy) / 100 <= then.cores <= now.cores
    assert resized >= 3


def test_savings_are_counted_in_profiles_and_apart_from_other_gpus_of_the_model():
    steady = Steady().add("plain", 8192, 10, 8000, 10, UUID="GPU-9")
    for number in range(8):
        steady.add_instance(f"web-{number}", "3g.40gb", 3000, 10, UUID=f"GPU-{number // 2}")
    report = steady.report()
    (pool,) = [pool for pool in report.pools if pool.profiles_as_asked]
    # Seven go on a GPU, though the eighth's memory would fit too.
    assert (pool.held, pool.needed_as_asked, pool.needed, pool.freed) == (4, 4, 2, 2)
    assert f"On {A100}, 8 x 3g.40gb would become 8 x 1g.10gb." in report.notes


def test_a_card_whose_profiles_are_unknown_gets_no_advice_and_says_so():
    report = Steady().add_instance("p", "3g.40gb", 3000, 10, model="NVIDIA X1").report()
    assert ([each.verdict for each in report.workloads], report.pools) == (["too-little-data"], [])
    assert report.notes == ["The MIG profiles of NVIDIA X1 are unknown, so its instances were not placed."]


def test_a_shared_claim_is_one_workload_and_is_advised_in_its_parameters():
    steady = Steady()
    for job in ("one", "two"):  # Both scrape the exporter.
        steady.add("p", 40960, 50, 1000, 0, container="a", claim="gpu.any", job=job)
        steady.add("p", memory=4000, busy=20, container="b", claim="gpu.any", job=job)
    advice = steady.advice()
    assert (advice.workload, advice.runs, advice.peak_memory_mib, advice.idle_device_hours) == (
        "ml/p/gpu.any",
        1,
        5000,
        0,
    )
    assert advice.request == "parameters: {apiVersion: aliquot.io/v1, kind: Slice, memory: 6144Mi, cores: 0}"
    request = claimed_request(advice.request)
    assert (request.memory_mib, request.cores) == (6144, 0)


def test_a_claims_figure_that_could_not_be_divided_counts_and_a_template_is_spelled_by_its_memory():
    chip = {"modelName": "910B3-Ascend-V1", "claim": "npu.any"}
    steady = (
        Steady().add("p", 32768, 50, container="a", **chip).add("p", memory=2000, busy=10, container="(shared)", **chip)
    )
    assert claimed_request(steady.advice().request, "Ascend910B3").template == "vir05_1c_16g"


@pytest.mark.parametrize(("limit", "cap", "cores"), [(40000, 60, 0), (32768, None, 0), (40000, 11, 11)])
def test_a_soft_slice_is_advised_any_size_and_packed_as_one(limit, cap, cores):
    steady = Steady()
    for number in range(3):
        steady.add(f"asr-{number}", limit, cap, 14000, 11, UUID=f"NPU-{number}", modelName="910B3-Ascend-V1")
    report = steady.report()
    (written,) = load_documents(report.workloads[0].request)
    request = request_of(convert(pod(written["limits"], annotations={"huawei.com/vnpu-mode": "hami-core"}), Pod))
    assert (request.mode, request.memory_mib, request.cores) == ("soft", 16896, cores)
    assert [(pool.held, pool.needed) for pool in report.pools] == [(3, 1)]
