"""A package index with no network: wheels packed from what is installed here, and small ones made to order."""

import zipfile
from importlib import metadata

from packaging.requirements import Requirement

from aliquot.flow.environments.locking import own_requirements

# Left out of a project's environment, these make it quick to prepare. It still runs `aliquot` and workflows.
HEAVY = [
    "aiohttp",
    "bcrypt",
    "grpcio",
    "highspy",
    "kubernetes-asyncio",
    "protobuf",
    "prometheus-client",
    "uv",
    "pygments",
    "markdown-it-py",
]
KERNELS = ["numba", "numpy"]


def offline(folder, without=()):
    """Fills `folder`, and returns the variables with which uv looks only there."""
    (wheels := folder / "wheels").mkdir(parents=True)
    waiting, seen = [Requirement(line).name for line in own_requirements(None)], set(without)
    while waiting:
        if (name := waiting.pop().lower().replace("_", "-")) not in seen:
            seen.add(name)
            _pack(found := metadata.distribution(name), wheels)
            needs = map(Requirement, found.requires or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(wheels), "UV_CACHE_DIR": str(folder / "cache")}


def pyproject(without=(*HEAVY, *KERNELS), dependencies=(), settings=""):
    return f"""\
[project]
name = "study"
version = "1"
dependencies = {list(dependencies)}

[tool.uv]
exclude-dependencies = {list(without)}

[tool.aliquot]
{settings}
"""


def _pack(found, folder):
    name = found.name.lower().replace("-", "_")
    tag = next(line[5:] for line in found.read_text("WHEEL").splitlines() if line.startswith("Tag: "))
    with zipfile.ZipFile(folder / f"{name}-{found.version}-{tag.replace('py2', 'py3')}.whl", "w") as wheel:
        for file in found.files:
            if file.parts[0] == "..":
                if name == "uv":
                    wheel.write(file.locate(), f"uv-{found.version}.data/scripts/{file.name}")
            elif file.name == "RECORD":
                wheel.writestr(str(file), "")
            elif (
                file.suffix != ".pyc" and "tests" not in file.parts[:-1] and file.name not in ("INSTALLER", "REQUESTED")
            ):
                wheel.write(file.locate(), str(file))


def make_wheel(folder, name, version, requires=()):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
