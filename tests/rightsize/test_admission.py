"""The webhook's part."""

import copy
import random

import msgspec
import pytest

from aliquot.config.config import Config
from aliquot.config.dra import DraSettings
from aliquot.kube.objects.right_sizing import NOTES_ANNOTATION, STORE_KEY, StoreObject
from aliquot.kube.webhook.right_sizing import PublishedCuts
from aliquot.podspec.elastic import CUT_ANNOTATION
from aliquot.podspec.pod import Metadata
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.right_sizing import MODE_ANNOTATION, read_policy
from aliquot.podspec.workloads import likely_name, workload_name
from aliquot.support.errors import InputError
from tests.helpers import container, gpu
from tests.rightsize.site import asker, review
from tests.rightsize.test_cuts import watched

LIMITS = gpu(percentage=50, cores=60, priority=1) | {"cpu": "1"}


@pytest.fixture(scope="module")
def site():
    return watched(asker(limits=LIMITS))


def memory_of(manifest, position=0):
    resources = manifest["spec"]["containers"][position]["resources"]
    assert resources["limits"].get("nvidia.com/gpumem") == resources["requests"].get("nvidia.com/gpumem")
    return resources["limits"].get("nvidia.com/gpumem")


def test_it_is_the_same_when_another_webhook_sends_it_back(site):
    manifest = asker("", LIMITS)
    manifest["metadata"]["generateName"] = "web-5d8f7c9b6d-"
    once, warnings = review(manifest, site.cuts, site.reader)
    assert warnings == ['container "main" is right-sized to 2560 MiB and 60%.']
    wanted = gpu("1", mem="2560", cores="60", priority="1") | {"cpu": "1"}
    assert once["spec"]["containers"][0]["resources"]["limits"] == wanted
    twice = review(once, site.cuts, site.reader)[0]
    assert twice["spec"] == once["spec"]
    assert review(twice, site.cuts, site.reader)[0] == twice
    twice["spec"]["containers"].insert(0, container("proxy"))
    assert memory_of(review(twice, site.cuts, site.reader)[0], 1) == "2560"


def test_under_dra_too(site):
    reader = PodReader(Config(dra=DraSettings(enabled=True)))
    once = review(asker(limits=LIMITS), site.cuts, reader)[0]
    twice = review(once, site.cuts, reader)[0]
    assert (memory_of(twice), len(twice["spec"]["resourceClaims"])) == ("2560", 1)


def test_a_copy_is_judged_by_what_its_author_asked_for(site):
    cut = review(asker(limits=LIMITS), site.cuts, site.reader)[0]
    elsewhere, opted_out, edited = (copy.deepcopy(cut) for _ in range(3))
    elsewhere["metadata"]["namespace"] = "other"
    del opted_out["metadata"]["annotations"][MODE_ANNOTATION]
    for side in edited["spec"]["containers"][0]["resources"].values():
        side["nvidia.com/gpumem"] = "7000"
    for manifest, memory in ((elsewhere, None), (opted_out, None), (edited, "7000")):
        admitted = review(manifest, site.cuts, site.reader)[0]
        assert memory_of(admitted) == memory
        assert not {NOTES_ANNOTATION, CUT_ANNOTATION} & admitted["metadata"]["annotations"].keys()


@pytest.mark.parametrize(
    ("edit", "late_s", "memory"),
    [
        (lambda text: text, 0, "2560"),
        (lambda text: text, 3601, None),
        (lambda text: text[:-5], 0, None),
        (lambda text: text.replace('"version":1', '"version":2'), 0, None),
        (lambda text: text.replace('"memory_mib":2560', '"memory_mib":-1'), 0, None),
        (lambda text: None, 0, None),
    ],
)
def test_only_a_fresh_and_readable_store_changes_a_pod(site, edit, late_s, memory):
    cuts = PublishedCuts(lambda: site.time + late_s)
    cuts.adopt(site.store)
    text = edit(msgspec.json.encode(site.store).decode())
    cuts.read(StoreObject(data={STORE_KEY: text} if text else {}))
    assert memory_of(review(asker(limits=LIMITS), cuts, site.reader)[0]) == memory


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"mode": "yes"}, "Write auto, initial, report or off"),
        ({"bounds": "min-mem=4Gi"}, "'min-mem' is no bound"),
        ({"bounds": "min-memory=lots"}, "min-memory: 'lots' is no size"),
        ({"bounds": "headroom=0"}, "from 10 to 1000"),
        ({"bounds": "min-cores=50,max-cores=20"}, "Swap them"),
        ({"bounds": "mian.headroom=30"}, "Did you mean main?"),
        ({"bounds": "headroom=30,headroom=40"}, "twice"),
        ({"bounds": "x" * 5000}, "Shorten it"),
        ({"mode": None, "bounds": "headroom=30"}, "without the annotation"),
    ],
)
def test_a_mistake_is_a_warning_and_never_fails_the_pod(site, fields, said):
    admitted, warnings = review(asker(limits=LIMITS, **fields), site.cuts, site.reader)
    assert said in warnings[0]
    assert memory_of(admitted) is None


def test_any_bounds_are_read_or_refused_in_words():
    rng, outcomes = random.Random(0), set()
    parts = ["min-memory", "max-cores", "headroom", "main.", "=", "=", ",", "50", "1e9", "٣", "Gi", "%", " ", "9" * 400]
    for _ in range(2000):
        annotations = asker(bounds="".join(rng.choices(parts, k=rng.randint(1, 5))))["metadata"]["annotations"]
        try:
            outcomes.add(read_policy(annotations, "main", ["main"]).mode)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"auto", "refused"}


@pytest.mark.parametrize("prefix", ["web-5d8f7c9b6d-", "nightly-29451840-", "job-3-", "a" * 52 + "-5d8f7c9b6d-"])
def test_a_pod_has_the_same_workload_before_and_after_it_is_named(prefix):
    before = workload_name("ml", likely_name(Metadata(generate_name=prefix)), "main")
    assert before == workload_name("ml", prefix[:58] + "x7k2p", "main")
