"""A project's kernels, compiled into a small entry of their own so that editing one leaves the environment alone."""

import json
from pathlib import Path

from aliquot.config.project import KERNEL_SETTINGS, Project
from aliquot.flow.environments import store
from aliquot.flow.environments.content import digest, file_digest
from aliquot.flow.environments.steps import Elsewhere, Say, compute, run


def inside(environment: Path, *arguments: str | Path) -> list[str | Path]:
    return [environment / "bin/python", "-B", "-P", "-m", "aliquot.flow.environments.inside", *arguments]


def prepare_kernels(
    project: Path, settings: Project, environment: Path, say: Say, elsewhere: Elsewhere | None
) -> Path | None:
    root = environment.parents[1]
    if not settings.kernels:
        store.remember(root, "kernels", project, None)
        return None
    chosen = {"kernels": settings.kernels, "gpus": settings.gpus, "cpu": settings.cpu, "cuda": settings.cuda}

    def entry_for(files: list[str]) -> Path:
        return root / "kernels" / digest(environment.name, chosen, {f: file_digest(project / f) for f in files})

    def fill(draft: Path) -> None:
        say("kernels", entry.name, False)
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in chosen.items() if value)
        (draft / KERNEL_SETTINGS).write_text("[tool.aliquot]\n" + "".join(lines))
        # `aliquot kernels build` takes its settings from there.
        compute(
            "kernels", inside(environment, "kernels", project, draft), {"ALIQUOT_KERNEL_PATH": str(draft)}, elsewhere
        )

    # While the files that were imported last time are the same, so is what they import.
    files = store.recall(root, "kernels", project).get("files")
    if files is None or not store.is_ready(entry := entry_for(files)):
        listing = run("importing the kernels", inside(environment, "imports", project, *settings.kernels), {})
        entry = entry_for(files := json.loads(listing.splitlines()[-1]))
    if store.is_ready(entry) or not store.make(entry, fill):
        say("kernels", entry.name, True)
    store.remember(root, "kernels", project, entry.name, files=files)
    return entry
