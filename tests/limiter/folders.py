import json

from aliquot.model.grant import Slice, encode_slices
from aliquot.support.native import GRANT_FILE, LIMITER, NATIVE_DIR


def job_folder(lab, folder, cores=0):
    """Lays out the limiter's files for 2 GiB of the first GPU, with no board. Returns the job's variables."""
    uuid = json.loads(lab.aliquot("devices", "--json")[0])["devices"][0]["id"]
    for name in ("grant", "counters"):
        (folder / name).mkdir(parents=True)
    (folder / GRANT_FILE).write_text(encode_slices((Slice(uuid, "nvidia", 0, 2048, cores),), "hard"))
    (folder / LIMITER).symlink_to(NATIVE_DIR / LIMITER)
    return {"LD_PRELOAD": str(folder / LIMITER), "CUDA_VISIBLE_DEVICES": uuid}


def new_board(folder):
    folder.mkdir()
    folder.chmod(0o755)
    (folder / "v1").touch()
    (folder / "v1").chmod(0o666)
    return folder / "v1"
