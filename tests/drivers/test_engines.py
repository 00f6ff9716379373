from aliquot.drivers.engines import CONTAINERD, Installation, engine_from_files
from aliquot.drivers.host_files import HostFiles


def test_containerds_keys_count_in_any_letter_case_and_its_handlers_keep_theirs(tmp_path):
    (tmp_path / "config.toml").write_text('Imports = ["more.toml"]')
    (tmp_path / "more.toml").write_text("""
        [plugins."io.containerd.cri.v1.runtime".containerd]
        Default_Runtime_Name = "Nvidia"
        [plugins."io.containerd.cri.v1.runtime".containerd.Runtimes.Nvidia.Options]
        binaryName = "/usr/bin/nvidia-container-runtime"
    """)
    engine = engine_from_files(HostFiles(tmp_path), Installation(CONTAINERD, "/none", ("/config.toml",)))
    assert engine.default == "Nvidia"
    assert engine.programs == {"runc": "runc", "Nvidia": "/usr/bin/nvidia-container-runtime"}
