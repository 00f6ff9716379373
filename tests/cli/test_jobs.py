"""The table of `aliquot jobs`. What it measures is tested in tests/host."""

from pathlib import Path


def test_a_device_is_called_as_its_vendor_calls_it_even_beside_an_unknown_kind(new_lab):
    lab = new_lab("1xA100-80GB,1xAscend910B3")
    lab.hold("--memory 1Gi")
    lab.hold("--npus 1")
    listed, _ = lab.aliquot("jobs")
    assert " GPU 0 " in listed
    assert " NPU 2 " in listed

    # Users share the ledger, and another's Aliquot may know a chip that ours doesn't.
    entry = Path(lab.env["ALIQUOT_STATE_DIR"], "ledger/jobs/2/started.json")
    entry.write_text(entry.read_text().replace('"Ascend910B3"', '"Ascend999"'))
    listed, _ = lab.aliquot("jobs")
    assert " device 2 " in listed
