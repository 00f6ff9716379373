"""A project's kernels, compiled into a small entry of their own so that editing one leaves the environment alone."""

import json
from pathlib import Path

from aliquot.config.project import KERNEL_SETTINGS, Project
from aliquot.flow.environments import store
from aliquot.flow.environments.content import digest, file_digest
from aliquot.flow.environments.steps import Elsewhere, Say, compute, run


def inside_command(environment: Path, *arguments: str | Path) -> list[str | Path]:
    """Return the command that runs a step of inside.py under the environment's own Python."""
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
        digests = {file: file_digest(project / file) for file in files}
        return root / "kernels" / digest(environment.name, chosen, digests)

    def fill(draft: Path) -> None:
        say("kernels", entry.name, False)
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in chosen.items() if value)
        (draft / KERNEL_SETTINGS).write_text("[tool.aliquot]\n" + "".join(lines))
        # `aliquot kernels build` takes its settings from there.
        compute(
            "kernels",
            inside_command(environment, "kernels", project, draft, *settings.kernels),
            {"ALIQUOT_KERNEL_PATH": str(draft)},
            elsewhere,
        )

    # While the files that were imported last time are the same, so is what they import.
    files = store.recall(root, "kernels", project).get("files")
    if files is None or not store.is_ready(entry_for(files)):
        command = inside_command(environment, "imports", project, *settings.kernels)
        listing = run("importing the kernels", command, variables={})
        files = json.loads(listing.splitlines()[-1])  # The user's modules may print before it.
    entry = entry_for(files)
    made_now = store.ensure(entry, fill)
    if not made_now:
        say("kernels", entry.name, True)
    store.remember(root, "kernels", project, entry.name, files=files)
    return entry
