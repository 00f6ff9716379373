"""The limiter's lookups in NVIDIA's own libcuda, which answers them with no GPU. Run it as `make test-libcuda`."""

import json
import os
import re
import subprocess
import sys
from itertools import product
from typing import NamedTuple

import pytest

from aliquot.model.grant import Slice
from aliquot.support.native import LIMITER, NATIVE_DIR
from tests.by_hand import limiter_for
from tests.helpers import ROOT

BRANCHES = ["535", "575", "595"]
DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM = 0, 1, 2
ROUTES = ["cuGetProcAddress", "cuGetProcAddress_v2"]
FIRST_64_BIT_VERSION = 3020  # No 64-bit context accepts the older forms of a call that has one from this version.


class Form(NamedTuple):
    """One version of a call, as cuda_calls.h has it. Another test holds that to NVIDIA's headers."""

    symbol: str
    base: str
    since: int
    per_thread: bool


def known_forms():
    text = (ROOT / "native/include/cuda_calls.h").read_text()
    for base, suffix, since, twin in re.findall(r"^\w*CALL\((\w+), (\w*), (\d+),\s+(\d*)", text, re.MULTILINE):
        yield Form(base + suffix, base, int(since), per_thread=False)
        if twin:
            yield Form(f"{base}{suffix}_ptsz", base, int(twin), per_thread=True)


def exports(library):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r" (cu\w+)", listing))


HOOKS = exports(NATIVE_DIR / LIMITER)
FORMS = list(known_forms())
HOOKED_CALLS = sorted({form.base for form in FORMS if form.symbol in HOOKS})


class Driver:
    def __init__(self, branch, ledger):
        self.library = ROOT / ".venv/libcuda" / branch / "libcuda.so.1"
        assert self.library.exists(), "run tests/libcuda/install.sh"
        self.limiter = limiter_for(ledger, 1, (Slice(f"GPU-{'0' * 36}", "nvidia", 0, 2048, 30),))
        self.version = self._run([], {})[0]["version"]

    def _run(self, lookups, variables):
        environment = os.environ | {"LD_LIBRARY_PATH": str(self.library.parent), **variables}
        command = [sys.executable, "-S", ROOT / "tests/libcuda/look_up.py"]
        done = subprocess.run(command, input=json.dumps(lookups), env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    def compare(self, lookups):
        """Each lookup with its answer without the limiter and with it; and what the limiter said."""
        bare, _ = self._run(lookups, {})
        limited, said = self._run(lookups, {"LD_PRELOAD": str(self.limiter)})
        return list(zip(lookups, bare["answers"], limited["answers"], strict=True)), said

    def versions(self):
        """Every CUDA that a runtime could be, one that is too new included."""
        every = [1000 * major + 10 * minor for major in range(3, 20) for minor in range(10)]
        return [version for version in every if FIRST_64_BIT_VERSION <= version <= self.version] + [self.version + 10]


@pytest.fixture(scope="module", params=BRANCHES)
def driver(request, tmp_path_factory):
    return Driver(request.param, tmp_path_factory.mktemp("ledger"))


def expected_symbol(base, version, flags):
    forms = [form for form in FORMS if form.base == base and form.since <= version]
    forms = [form for form in forms if not form.per_thread or flags == PER_THREAD_STREAM]
    return max(forms, key=lambda form: (form.per_thread, form.since)).symbol if forms else None


def test_dlsym_gives_each_hook_just_where_the_driver_has_the_function(driver):
    rows, said = driver.compare([["dlsym", symbol, 0, 0] for symbol in sorted(HOOKS)])
    found = {lookup[1]: limited[1] for lookup, _, limited in rows}
    theirs = exports(driver.library)
    assert found == {symbol: [LIMITER, symbol] if symbol in theirs else None for symbol in HOOKS}
    assert (len(HOOKS & theirs) > 60, said) == (True, "")


@pytest.mark.parametrize("route", ROUTES)
def test_every_version_that_the_driver_hands_out_becomes_the_hook_of_that_version(driver, route):
    flags = (DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM)
    lookups = [[route, base, version, flag] for base, version, flag in product(HOOKED_CALLS, driver.versions(), flags)]
    rows, said = driver.compare(lookups)
    wrong, hooked = [], set()
    for (_, base, version, flag), (status, place), limited in rows:
        hook = [LIMITER, expected_symbol(base, version, flag)] if place else None
        if limited != [status, hook]:
            wrong.append((base, version, flag, limited))
        elif hook:
            hooked.add(hook[1])
    assert (wrong, said) == ([], "")
    assert len(hooked) > 60


def test_other_calls_are_left_as_they_are(driver):
    others = [*sorted({form.base for form in FORMS} - set(HOOKED_CALLS)), "cuGetExportTable", "cuNothing"]
    rows, said = driver.compare([[route, base, driver.version, 0] for route in ["dlsym", *ROUTES] for base in others])
    assert ([row for row in rows if row[1] != row[2]], said) == ([], "")
    assert sum(bare[1] is not None for _, bare, _ in rows) > 100


def test_the_driver_exports_no_version_of_a_hooked_call_that_the_limiter_lacks(driver):
    """A program that links to such a version, or finds it with dlsym, would have no limit."""
    versions = re.compile(rf"({'|'.join(HOOKED_CALLS)})(_v\d+)?(_ptsz|_ptds)?")
    obsolete = {form.base for form in FORMS if form.since == FIRST_64_BIT_VERSION and form.symbol != form.base}
    offered = {symbol for symbol in exports(driver.library) if versions.fullmatch(symbol)}
    assert len(offered) > 60
    assert offered - obsolete - HOOKS == set()


def test_a_library_opened_with_deepbind_gets_the_hooks(driver, tmp_path):
    source = "int cuMemAlloc_v2(), cuLaunchKernel(); void *taken[] = {cuMemAlloc_v2, cuLaunchKernel};"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", driver.library, "-o", tmp_path / "deep.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    script = f"""
import ctypes, os
taken = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL("{tmp_path}/deep.so", os.RTLD_DEEPBIND), "taken")
limiter = ctypes.CDLL("{driver.limiter}")
hooks = [ctypes.cast(hook, ctypes.c_void_p).value for hook in (limiter.cuMemAlloc_v2, limiter.cuLaunchKernel)]
print(list(taken) == hooks)
"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(driver.library.parent), "LD_PRELOAD": str(driver.limiter)}
    assert subprocess.check_output([sys.executable, "-Sc", script], env=environment, text=True) == "True\n"
