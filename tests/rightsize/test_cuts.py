"""Which pods are cut, and to what."""

import pytest

from aliquot.kube.objects.right_sizing import NOTES_ANNOTATION, Store, Workload
from aliquot.monitor.advice.rules import Rules
from aliquot.podspec.claims import RECORD_ANNOTATION, ClaimedSlice, encode_record
from aliquot.podspec.elastic import CEILING_ANNOTATION, CUT_ANNOTATION
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.resizable import RESIZABLE_ANNOTATION
from aliquot.podspec.right_sizing import MODE_ANNOTATION
from aliquot.rightsize import registry
from aliquot.rightsize.decisions import decide
from aliquot.rightsize.evidence import History
from aliquot.rightsize.members import WatchedPod, view
from aliquot.support.documents import convert
from aliquot.vendors.nvidia.mig_cards import KNOWN_CARDS
from tests.helpers import gpu, npu
from tests.planning import config_from
from tests.rightsize.site import WINDOW_S, Site, asker, node

OWN = (8000, 0)
CUT = (2560, 0)  # 2000 MiB and a fifth, rounded up


def watched(*manifests, **use):
    site = Site()
    for manifest in manifests or [asker()]:
        site.start(manifest, **use)
    site.act()
    site.wait(70)
    return site


def test_a_running_pod_is_cut_once_enough_is_known_and_a_new_one_at_admission():
    site = Site()
    site.start(asker())
    site.wait(30)
    assert (site.size(), site.status()) == (OWN, "too-little-data")
    site.wait(40)
    assert (site.size(), site.grant("web-0")["ceiling_mib"]) == (CUT, 8000)
    assert site.told[-1].message.endswith("right-sizing: its peak is 2000 MiB.")

    assert site.start(asker("web-1")) == CUT
    assert site.grant("web-1")["ceiling_mib"] == 8000
    site.wait(10)
    site.wait(10)
    assert site.events_of_controller() == [("web-1", "RightSized")]
    assert len(site.requests) == 1


def test_initial_leaves_running_pods_alone():
    site = watched(asker(mode="initial"))
    assert (site.size(), site.start(asker("web-1", mode="initial"))) == (OWN, CUT)


def test_report_changes_nothing_and_speaks_only_when_it_has_news():
    site = watched(asker(mode="report"))
    version = site.pods["web-0"].metadata.resource_version
    site.holds["web-0"] = 2130
    site.wait(30)
    assert site.start(asker("web-1", mode="report")) == OWN
    assert [event.message for event in site.said] == [
        "main could do with 2560 MiB and no cap in place of 8000 MiB and no cap: its peak is 2000 MiB."
    ]
    site.holds["web-0"] = 7900
    site.wait(5)
    site.wait(5)
    assert [event.message[:22] for event in site.said[1:]] == ["main should keep 8000 "] * 2
    assert site.pods["web-0"].metadata.resource_version == version


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bounds", "busy", "size"),
    [
        (None, 40, (2560, 60)),  # It may work in pulses, and is too busy to do without its reservation.
        (None, 8, (2560, 0)),
        ("min-cores=0", 40, (2560, 0)),
        ("min-cores=55", 1, (2560, 55)),
        ("max-cores=30", 20, (2560, 30)),
        ("slowdown=50", 8, (2560, 20)),
        ("min-memory=5Gi, headroom=50%", 40, (5120, 60)),
        ("headroom=10,main.headroom=100", 40, (4096, 60)),
        ("max-memory=2300", 40, (2300, 60)),
        ("max-memory=2100", 40, (8000, 60)),
    ],
)
def test_bounds(bounds, busy, size):
    limits = gpu(mem=8000, cores=60)
    site = watched(asker(limits=limits, bounds=bounds), busy=busy)
    assert site.size() == site.start(asker("web-1", limits, bounds=bounds)) == size


def test_a_program_that_takes_half_of_whatever_it_gets_is_cut_only_once():
    site = watched(holds=4000)
    site.stop("web-0")
    for number in range(1, 4):
        limit_mib, _ = site.start(asker(f"web-{number}"))
        site.holds[f"web-{number}"] = limit_mib // 2
        site.wait(200)
        site.stop(f"web-{number}")
        assert limit_mib == 4864


@pytest.mark.slow
@pytest.mark.parametrize(
    "changed",
    [{"image": "v2"}, {"limits": gpu(mem=9000, cores=0)}, {"namespace": "other"}],
    ids=lambda changed: next(iter(changed)),
)
@pytest.mark.parametrize("name", ["web-0", "web-1"])
def test_another_image_request_or_namespace_starts_over(changed, name):
    site = watched(asker(mode="initial"))
    site.stop("web-0")
    own = site.start(asker(name, **changed), holds=1000)
    site.act()
    site.wait(30)
    assert site.size(name) == own >= OWN
    site.wait(40)
    assert site.size(name) == (1280, 0)


def test_an_image_that_is_changed_in_place_gets_its_own_size_back():
    site = watched()
    site.set_image("web-0", "v2")
    site.wait(10)
    assert site.size() == OWN


@pytest.mark.parametrize(("changed", "size"), [({}, CUT), ({"image": "v0"}, OWN), ({"limits": gpu(mem=7000)}, OWN)])
def test_use_from_before_it_opted_in_counts_unless_it_was_another_variants(changed, size):
    site = watched(asker(mode=None, **changed))
    assert site.store.workloads == ()
    site.start(asker("web-1"))
    site.wait(1)
    assert site.size("web-1") == size
    assert site.size("web-0") >= (7000, 0)


def test_a_running_pod_with_a_whole_gpu_is_cut_in_place_and_the_undo_makes_it_whole_again():
    site = watched(asker(limits=gpu()), busy=5)
    assert site.size() == CUT
    assert site.allocate("web-0", 9000)
    site.wait(1)
    assert site.size() == (16000, 100)
    assert site.grant("web-0")["resizable"]
    assert "ceiling_mib" not in site.grant("web-0")


def test_a_whole_gpu_that_was_bound_before_its_pod_opted_in_is_not_cut():
    site = Site()
    site.start(asker(limits=gpu(), mode="report"), busy=5)
    site.annotate("web-0", {MODE_ANNOTATION: "auto"})
    site.wait(70)
    assert (site.size(), site.requests) == ((16000, 100), [])
    assert site.start(asker("web-1", gpu()), busy=5) == CUT


def test_a_whole_gpu_that_declines_to_be_resizable_is_cut_only_at_admission():
    site = watched(asker(limits=gpu(), annotations={RESIZABLE_ANNOTATION: "false"}), busy=5)
    assert (site.size(), site.requests) == ((16000, 100), [])
    assert site.start(asker("web-1", gpu()), busy=5) == CUT
    assert site.allocate("web-1", 9000)


def test_a_template_is_cut_only_at_admission_and_only_new_pods_get_it_back():
    site = Site(node("Ascend910B2"), model="910B2-Ascend-V1")
    limits = npu("910B2", memory=32768)
    site.start(asker(limits=limits), holds=9000, busy=1)
    site.wait(70)
    assert site.size() == (32768, 50)
    assert site.start(asker("web-1", limits), holds=16000, busy=1) == (16384, 25)
    assert CUT_ANNOTATION not in site.pods["web-1"].metadata.annotations
    site.wait(5)
    assert site.start(asker("web-2", limits)) == (32768, 50)
    assert site.requests == []


def test_a_mig_request_is_cut_to_what_rounds_up_to_a_smaller_profile():
    model = "NVIDIA A100-SXM4-80GB"
    site = Site(node(mig=KNOWN_CARDS[model], memory_mib=81920), model=model)
    mig = {"limits": gpu(mem=30000), "annotations": {"nvidia.com/vgpu-mode": "mig"}}
    site.start(asker(**mig), holds=12000, busy=1)
    site.further_labels["web-0"] = {"GPU_I_PROFILE": site.grant("web-0")["template"]}
    site.wait(70)
    site.start(asker("web-1", **mig))
    site.act()
    assert [site.grant(name)["template"] for name in site.pods] == ["3g.40gb", "1g.20gb"]
    assert (site.requests, site.events_of_controller()) == ([], [("web-1", "RightSized")])


def test_a_written_claim_is_cut_while_it_runs():
    site = Site()
    site.start(asker(mode=None))
    site.further_labels["web-0"] = {"claim": "gpu.any"}
    site.wait(70)
    manifest = asker(bounds="gpu.any.min-memory=3Gi")
    manifest["spec"]["containers"][0]["resources"] = {"claims": [{"name": "gpu"}]}
    manifest["metadata"]["annotations"] |= {
        RECORD_ANNOTATION: encode_record([ClaimedSlice("gpu", "any", gpu("1", mem="8000", cores="0"))]),
        "grant.aliquot.io/gpu.any": site.pods["web-0"].metadata.annotations["grant.aliquot.io/main"],
    }
    seen = view(convert(manifest | {"status": {"phase": "Running"}}, WatchedPod), site.reader)
    evidence = History(site, WINDOW_S).read(Store(), site.time)
    (patch,) = decide(Store(), [seen], evidence, Rules(least_hours=1), WINDOW_S, site.time).patches
    assert (patch.request.container, patch.request.memory_mib) == ("gpu.any", 3072)


def test_a_cron_job_is_cut_after_three_whole_runs_though_none_is_running():
    site = Site()
    for letter in "bcd":
        assert site.start(asker(f"nightly-29451840-q4z8{letter}")) == OWN
        site.wait(25)
        site.stop(f"nightly-29451840-q4z8{letter}")
        site.wait(20)
    assert site.start(asker("nightly-29451999-x7k2p")) == CUT


def test_a_service_is_watched_for_the_full_time_however_many_of_its_pods_have_ended():
    def replica(letter):
        manifest = asker(f"web-5d8f7c9b6d-q4z8{letter}")
        manifest["spec"]["restartPolicy"] = "Always"
        return manifest

    site = Site()
    site.least_hours = 3
    for letter in "bcd":
        site.start(replica(letter))
        site.wait(25)
        site.stop(f"web-5d8f7c9b6d-q4z8{letter}")
        site.wait(20)
    assert site.start(replica("f")) == OWN
    site.wait(120)
    assert site.size("web-5d8f7c9b6d-q4z8f") == CUT


def test_a_soft_slice_that_names_no_mode_is_cut_to_any_size_where_every_chip_is_soft():
    site = Site(node("Ascend910B2", soft=True, whole_only=True), model="910B2-Ascend-V1")
    site.reader = PodReader(config_from({"vnpus": {"hamiVnpuMode": "hami-core"}}))
    site.restart()
    soft = {"limits": npu("910B2", memory=30000), "mode": "initial"}
    site.start(asker(**soft), holds=14000)
    site.wait(70)
    assert (site.size(), site.start(asker("web-1", **soft))) == ((30000, 0), (16896, 0))


def test_a_soft_slice_takes_any_size():
    site = Site(node("Ascend910B2", soft=True, whole_only=True), model="910B2-Ascend-V1")
    soft = {"limits": npu("910B2", memory=32768, core=50), "annotations": {"huawei.com/vnpu-mode": "hami-core"}}
    site.start(asker(**soft), holds=14000)
    site.wait(70)
    assert site.size() == site.start(asker("web-1", **soft)) == (16896, 50)


def test_an_elastic_pod_is_left_alone():
    site = watched(asker(), asker("web-1", annotations={CEILING_ANNOTATION: "12000"}, mode="auto"))
    assert site.size("web-1") == site.start(asker("web-2", annotations={CEILING_ANNOTATION: "12000"})) == OWN


def gang(name, **fields):
    return asker(name, annotations={"aliquot.io/gang": "train", "aliquot.io/gang-size": "1"}, **fields)


def test_a_gangs_members_are_cut_alike_and_undone_alike():
    site = Site()
    site.start(gang("train-master-0"), holds=3000)
    site.start(gang("train-worker-0"), holds=1000)
    site.wait(70)
    assert site.size("train-master-0") == site.size("train-worker-0") == site.start(gang("train-worker-1")) == (3840, 0)
    assert site.allocate("train-master-0", 4000)
    site.act()
    assert {site.size(name) for name in site.pods} == {OWN}


@pytest.mark.parametrize(
    ("masters", "workers", "size"),
    [(None, "slowdown=200", (4864, 60)), ("max-memory=3000", None, (8000, 60))],
    ids=["cap", "memory"],
)
def test_a_gang_gives_no_member_a_cap_that_slows_it_or_a_size_out_of_its_bounds(masters, workers, size):
    site = Site()
    limits = gpu(mem=8000, cores=60)
    site.start(gang("train-master-0", limits=limits, bounds=masters), holds=2000, busy=8)
    site.start(gang("train-worker-0", limits=limits, bounds=workers), holds=4000, busy=2)
    site.wait(70)
    assert site.size("train-master-0") == site.size("train-worker-0") == size


def test_a_gang_with_a_member_that_stays_out_is_not_cut():
    site = watched(gang("train-master-0", mode=None), gang("train-worker-0"))
    assert site.size("train-worker-0") == site.start(gang("train-worker-1")) == OWN


@pytest.mark.parametrize("mode", [None, "off", "report", "nonsense"])
def test_opting_out_gives_a_pod_its_size_back_and_leaves_no_trace(mode):
    site = watched()
    site.remove_annotation("web-0", MODE_ANNOTATION)
    site.annotate("web-0", {MODE_ANNOTATION: mode} if mode else {})
    site.act()
    assert site.size() == OWN
    assert not {NOTES_ANNOTATION, CUT_ANNOTATION} & site.pods["web-0"].metadata.annotations.keys()
    assert (("web-0", "NotRightSized") in site.events_of_controller()) == (mode == "nonsense")


def test_without_prometheus_nothing_more_is_cut_but_a_cut_is_still_undone():
    site = watched(asker(), asker("api-0"))
    site.start(asker("new-0"))
    site.is_prometheus_up = False
    site.wait(30)
    assert site.start(asker("web-1")) == CUT
    site.wait(40)
    assert (site.size("new-0"), site.size("api-0"), site.start(asker("api-1"))) == (OWN, CUT, OWN)
    site.crash("web-1")
    site.act()
    assert site.size("web-0") == OWN


def test_a_lost_store_leads_to_no_deeper_cut():
    site = watched(holds=4000)
    site.holds["web-0"] = 1000
    site.wait(600)  # Its use at its own size has left the window.
    site.store = Store()
    site.act()
    assert site.size() == OWN


def test_one_namespace_cannot_fill_the_store(monkeypatch):
    monkeypatch.setattr(registry, "MOST_IN_A_NAMESPACE", 2)
    site = watched(*(asker(f"{name}-0") for name in "abc"), asker("z-0", namespace="other"))
    assert sorted(site.size(name) for name in site.pods) == [CUT, CUT, CUT, OWN]
    assert site.size("z-0") == CUT
    assert set(site.events_of_controller()) == {("c-0", "NotRightSized")}


def test_nor_can_it_with_gangs_that_have_long_names():
    def workload(namespace, number, peers=()):
        return Workload(f"{namespace}/w{number}/main", "v", "auto", first_seen=len(namespace), last_seen=0, peers=peers)

    stored = [workload("a", number, peers=("p" * 390,) * 8) for number in range(200)]
    stored += [workload(f"team{team}", number) for team in range(5) for number in range(200)]
    kept = registry.updated(stored, [], 0, WINDOW_S).values()
    assert sum(each.namespace != "a" for each in kept) == 1000


def test_the_store_and_the_notes_can_be_read_after_2038():
    site = Site()
    site.time += 2**31
    site.start(asker())
    site.wait(70)
    assert site.size() == site.start(asker("web-1")) == CUT


@pytest.mark.parametrize(
    "notes", ["{", '{"version": 2}', "[" * 50_000, '{"version":1,"containers":{"main":{}}}'], ids=len
)
def test_notes_that_cannot_be_read_stop_only_their_pod(notes):
    site = Site()
    for name in ("web-0", "api-0"):
        site.start(asker(name))
    site.annotate("api-0", {NOTES_ANNOTATION: notes})
    site.wait(70)
    assert (site.size("web-0"), site.size("api-0")) == (CUT, OWN)
    assert "Remove it" in site.said[0].message
