import pytest

from aliquot.config.hami_config import parse_config
from aliquot.support.errors import InputError


def config_of(*texts):
    return parse_config((f"file-{number}", text.encode()) for number, text in enumerate(texts))


def test_a_node_may_differ_from_the_rest_and_a_later_file_keeps_what_it_does_not_set():
    first = "aliquot: {gpuNames: cdi, gpuNamesByNode: {old: uuid, free: auto}, avoidFailingRuntimes: false}"
    config = config_of(first, "nvidia: {deviceSplitCount: 4}")
    assert [config.gpu_names_on(node) for node in ("any", "old", "free")] == ["cdi", "uuid", None]
    assert not config.avoids_failing_runtimes
    assert config_of(first, "aliquot: {gpuNames: auto}").gpu_names_on("any") is None


def test_an_unknown_spelling_is_refused():
    with pytest.raises(InputError, match=r"aliquot\.gpuNames: invalid value 'index'. Choose auto, cdi or uuid"):
        config_of("aliquot: {gpuNames: index}")
