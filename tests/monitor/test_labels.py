import os

from prometheus_client.parser import text_string_to_metric_families

from aliquot.monitor.metrics.text import label


def test_names_that_are_not_utf8_stay_apart():
    lines = [f"used{{job='1'{label('user', os.fsdecode(name))}}} 1\n" for name in (b"j\xf6rg", b"j\xfcrg")]
    text = "".join(lines).replace("'", '"').encode().decode()
    users = [sample.labels["user"] for family in text_string_to_metric_families(text) for sample in family.samples]
    assert users == ["j\\udcf6rg", "j\\udcfcrg"]
