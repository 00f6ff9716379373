"""A Julia project's environment: a copy of it and of its local packages, with everything precompiled.

Registered packages and artifacts are in one depot for the whole store, where Pkg names them by content.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from aliquot.config.project import Project
from aliquot.flow.environments import store
from aliquot.flow.environments.content import copy_tree, digest
from aliquot.flow.environments.julia_project import JuliaProject, needs_registry, project_file, read_project
from aliquot.flow.environments.settings import expand, settings_of, store_of
from aliquot.flow.environments.steps import Elsewhere, Environment, Say, compute, run
from aliquot.support.errors import AliquotError, InputError

_STEPS = Path(__file__).with_name("steps.jl")
_CUDA_RUNTIME = "CUDA_Runtime_jll"
# Code for each of these, of which a node takes the best that it can run. The last two are x86-64-v3 and v4.
_PORTABLE = {"x86_64": "generic;sandybridge,-xsaveopt,clone_all;haswell,-rdrnd,base(1);x86-64-v4,-rdrnd,base(1)"}
_HOLD = """\
const aliquot_hold = try
    file = open(joinpath(dirname(@__DIR__), "{}.lock"))
    ccall(:flock, Cint, (Cint, Cint), fd(file), 5)  # LOCK_SH | LOCK_NB, so that aliquot env clean sees this job
    file
catch
end
"""


class Julia(NamedTuple):
    path: str
    version: str
    stdlib: Path

    @property
    def command(self) -> tuple[str, ...]:
        return self.path, "--startup-file=no"


def find_julia(project: Path | None, settings: Project) -> Julia:
    name = settings.julia or "julia"
    program = expand(project, "julia", name) if project and "/" in name else name
    path = shutil.which(program)
    if not path:
        raise InputError(f"{name} is not found. Load Julia's module, or put its path as `julia` in [tool.aliquot].")
    # It may be juliaup's launcher, which needs a home and may ask the network.
    script = 'print(Sys.BINDIR, "\\n", VERSION, "\\n", Sys.STDLIB)'
    command = [path, "--startup-file=no", "--compile=min", "-e", script]
    lines = run("starting Julia", command, variables={}).splitlines()
    if len(lines) < 3 or not re.match(r"1\.[1-9]\d\.", lines[-2]):
        raise InputError(f"{path} is not Julia 1.10 or newer. Put another's path as `julia` in [tool.aliquot].")
    bin_folder, version, stdlib = lines[-3:]  # The launcher may print before them.
    return Julia(f"{bin_folder}/julia", version, Path(stdlib))


def _variables(*depots: Path) -> dict[str, str]:
    return {
        "JULIA_DEPOT_PATH": "".join(f"{depot}:" for depot in depots),  # The last colon keeps Julia's own depots.
        "JULIA_LOAD_PATH": "@:@stdlib",
        "JULIA_CPU_TARGET": _PORTABLE.get(os.uname().machine, "generic"),
    }


def run_pkg(julia: Julia, root: Path, folder: Path, registry: bool, step: str, *arguments: str) -> None:
    """Run one of the steps in steps.jl that may use the network."""
    depot = root / "depot"
    store.make_folder(depot)
    with tempfile.TemporaryDirectory() as scratch:
        variables = _variables(depot)
        if not registry:
            # With no registry at all Pkg downloads one, even when offline and with nothing to look up.
            empty = Path(scratch, "registries/Empty")
            empty.mkdir(parents=True)
            uuid = "00000000-0000-4000-8000-000000000000"
            (empty / "Registry.toml").write_text(f'name = "Empty"\nuuid = "{uuid}"\n[packages]\n')
            variables = _variables(depot, Path(scratch)) | {"JULIA_PKG_OFFLINE": "true"}
        command = [*julia.command, f"--project={folder}", str(_STEPS), step, *arguments]
        run(f"Julia's {step}", command, variables | {"JULIA_PKG_PRECOMPILE_AUTO": "0"})


def prepare_julia(
    julia_project: Path | None, project: Path | None, say: Say, elsewhere: Elsewhere | None = None
) -> Environment:
    """Resolve, copy and precompile a Julia project. With none, a task gets only the standard library."""
    settings = settings_of(project)
    julia = find_julia(project, settings)
    root = store_of(project or julia_project or Path.cwd(), settings)
    offline = {"JULIA_PKG_OFFLINE": "true"}
    if julia_project is None:
        variables = _variables(root / "depot") | offline | {"JULIA_LOAD_PATH": "@stdlib"}
        return Environment(digest("julia", julia.version), julia.command, variables, ())
    folder = julia_project.resolve()
    if not project_file(folder).is_file():
        raise InputError(f"{folder} has no Project.toml. Check the path, or make one with aliquot env add --julia.")

    def identify() -> tuple[JuliaProject, str, Path]:
        contents = read_project(folder, julia.version)
        identity = digest("julia", julia.version, contents.content, _cuda_pin(contents, settings))
        return contents, identity, root / "julia" / digest(store.VERSION, identity, julia.path, _variables())

    def fill(draft: Path) -> None:
        say("instantiate", entry.name, False)
        _copy(contents, draft)
        if read_project(folder, julia.version) != contents:
            raise AliquotError(f"{folder} or a local package changed while it was being copied. Try again.")
        (draft / "hold.jl").write_text(_HOLD.format(entry.name))
        registry = needs_registry(folder, julia.version, julia.stdlib, adding=())
        run_pkg(julia, root, draft / "project", registry, "instantiate", _cuda_pin(contents, settings) or "")
        say("precompile", entry.name, False)
        if before := store.recall(root, "julia", folder).get("name"):
            _reuse_compiled(root / "julia" / before, draft, contents)
        command = [*julia.command, f"--project={draft}/project", str(draft / "steps.jl"), "precompile"]
        shutil.copyfile(_STEPS, draft / "steps.jl")  # Another node may not see this Aliquot.
        if _CUDA_RUNTIME in contents.packages:  # CUDA.jl downloads some of its artifacts only now.
            run("precompile", command, _variables(draft, root / "depot"))
        else:
            compute("precompile", command, _variables(draft, root / "depot") | offline, elsewhere)

    with store.explained(root):
        contents, identity, entry = identify()
        if not store.is_ready(entry):
            say("resolve", entry.name, False)
            with store.turn(root / "julia" / "resolve"):  # Pkg writes the manifest in place.
                registry = needs_registry(folder, julia.version, julia.stdlib, adding=())
                run_pkg(julia, root, folder, registry, "resolve")
                contents, identity, entry = identify()
        made_now = store.ensure(entry, fill, movable=False)  # Precompiled code holds its source's path.
        if not made_now:
            say("instantiate", entry.name, True)
            say("precompile", entry.name, True)
        store.remember(root, "julia", folder, entry.name)
    place = entry.resolve()
    command = (*julia.command, f"--project={place}/project", f"--load={place}/hold.jl")
    # Packages keep scratch files in the first depot, so that is the one that can be written.
    variables = _variables(root / "depot", place) | offline | {"JULIA_PROJECT": f"{place}/project"}
    return Environment(identity, command, variables, tuple(contents.files))


def _cuda_pin(contents: JuliaProject, settings: Project) -> str | None:
    """Return the CUDA version to set for CUDA.jl, or None if the project has no CUDA.jl or sets its own."""
    if _CUDA_RUNTIME not in contents.packages:
        return None
    if not settings.cuda and "version" in contents.preferences.get(_CUDA_RUNTIME, {}):
        return None
    if "." not in (settings.cuda or ""):
        raise InputError(
            f"{contents.files[0]} uses CUDA.jl, which can't choose a runtime where there is no GPU. "
            'Pin one in pyproject.toml\'s [tool.aliquot], as in cuda = "12.9".'
        )
    return settings.cuda


def _copy(contents: JuliaProject, draft: Path) -> None:
    (draft / "project").mkdir()
    for file in contents.files:
        shutil.copyfile(file, draft / "project" / file.name)
    for source in contents.own_source:
        copy_tree(source, draft / "project" / source.name)
    for name, source in contents.local.items():
        copy_tree(source, draft / "dev" / name)


def _reuse_compiled(before: Path, draft: Path, contents: JuliaProject) -> None:
    """Copy what the last entry compiled, so that editing a local package doesn't compile CUDA.jl again.

    Julia checks each file before it uses it.
    """
    if (before / "compiled").is_dir() and store.is_ready(before):
        for package in before.glob("compiled/*/*"):
            if package.name in contents.packages and package.name not in contents.local:
                copy_tree(package, draft / package.relative_to(before))
