"""`aliquot rightsize`'s flags. tests/rightsize has its decisions, and tests/cluster the rest."""

import pytest

from tests.helpers import aliquot


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--json"], "Add --once"),
        (["--window", "2h"], "shorter than --min-hours"),
        (["--once", "--match", "a}=b"], "names no label"),
    ],
)
def test_bad_input(flags, said):
    assert said in aliquot("rightsize", "--prometheus", "prometheus.invalid", *flags, status=2).stderr
