import random

import pytest

from aliquot.flow.settings.profiles import parse_profile
from aliquot.support.errors import InputError
from aliquot.support.quantity import duration_s, size_mib

PROFILE = """
[profiles.cluster]
executor = "slurm"
account = "${CODE}"
memory = "4 GB"
time = "2h"
setup = ["module load ${COMPILER}"]
[profiles.cluster.labels.gpu]
account = "${CODE}-gpu"
time = "30m"
setup = "module load cuda"
[profiles.cluster.tasks.fit]
time = "1-00:00:00"
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profiles_rules_apply_from_the_weakest_to_the_strongest(monkeypatch, encoding):
    monkeypatch.setenv("CODE", "lab")
    profile = parse_profile("cluster", PROFILE.replace("\n", "\r\n\t").encode(encoding))
    own = {"memory_mib": 100, "time_s": 5}
    seen = [
        profile.resources(*case) for case in (("a", [], {}), ("a", [], own), ("a", ["gpu"], own), ("fit", ["gpu"], {}))
    ]
    assert [(r.account, r.gpus, r.memory_mib, r.time_s) for r in seen] == [
        ("lab", 0, 4096, 7200),
        ("lab", 0, 100, 5),
        ("lab-gpu", 1, 100, 1800),
        ("lab-gpu", 1, 4096, 86400),
    ]
    assert seen[2].setup == ("module load ${COMPILER}", "module load cuda")


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("${CODE}-", "${UNSET_HERE}-", "UNSET_HERE.*not set"),
        ("executor", "exector", "Did you mean executor"),
        ('executor = "slurm"', "", "would run here"),
        ('"slurm"', '"pbs"', "executor: invalid"),
        ('"30m"', '"soon"', "labels: gpu: time: 'soon' is no duration"),
        ("[profiles.cluster]", "[cluster]", "outside any profile"),
        ("profiles.cluster", "profiles.clutser", "Did you mean clutser"),
    ],
)
def test_a_bad_profile_is_explained(monkeypatch, old, new, says):
    monkeypatch.setenv("CODE", "lab")
    with pytest.raises(InputError, match=says):
        parse_profile("cluster", PROFILE.replace(old, new).encode())


def test_mangled_profiles_sizes_and_times_never_crash(monkeypatch):
    monkeypatch.setenv("CODE", "lab")
    choose, refused = random.Random(2), 0
    for _ in range(400):
        hours, minutes, gib = choose.randint(1, 99), choose.randint(0, 59), choose.randint(1, 999)
        assert (
            duration_s(f"{hours}h {minutes}m") == duration_s(f"{hours}:{minutes:02}:00") == 3600 * hours + 60 * minutes
        )
        assert size_mib(f"{gib}Gi") == size_mib(f"{gib} gb") == size_mib(1024 * gib) == 1024 * gib
        lines = PROFILE.splitlines()
        at = choose.randrange(len(lines))
        key = choose.choice([lines[at].partition("=")[0], "labels", "env", "pod", "cpus", "poll", "max_jobs", "grow"])
        lines[at] = f"{key} = " + choose.choice(
            ["1", "-1", "nan", "true", "[1]", "{a = 1}", '""', "1979-05-27", "[[]]"]
        )
        try:
            parse_profile("cluster", "\n".join(lines).encode())
        except InputError:
            refused += 1
    assert 200 < refused < 400


def test_the_default_profile_in_another_case_is_refused():
    with pytest.raises(InputError, match=r"Did you mean \[profiles.local\]"):
        parse_profile("local", b"[profiles.Local]\nmax_jobs = 2")
