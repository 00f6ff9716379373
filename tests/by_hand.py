"""Installs a limiter as `aliquot run` would, for a program that is started without it."""

from aliquot.host.folders.limiter_files import install_limiter


def limiter_for(folder, name, slices, policy="hard"):
    """Returns the path to preload. The jobs of one folder share a board."""
    board = folder / "board/v1"
    board.parent.mkdir(exist_ok=True)
    board.touch()
    board.chmod(0o666)
    job = folder / "jobs" / str(name)
    job.mkdir(parents=True)
    return install_limiter(job, slices, policy, board.parent)
