"""The release build of the limiter: on the oldest glibc that it is for, and in an image that has only libc.so.6."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from aliquot.model.grant import Slice
from aliquot.sim import Machine
from aliquot.support.native import LIMITER, NATIVE_DIR
from tests.by_hand import limiter_for
from tests.cluster.sandbox import TESTBED
from tests.helpers import ROOT, aliquot
from tests.limiter.deep_libraries import all_limited, by_route, compile_c, complaints

SOURCES = ROOT / "tests/limiter"
DRIVERS = ("libcuda.so.1", "libnvidia-ml.so.1")
# NVIDIA's libraries have it, as all do that gcc or clang links. zig leaves it out.
START_UP_CODE = """
__attribute__((weak, visibility("default"))) void __gmon_start__(void);
__attribute__((constructor)) static void start(void) { if (__gmon_start__) __gmon_start__(); }
"""


def limited_machine(folder, arch):
    """Gives the simulated drivers in the folder a GPU. Returns the limiter to preload for 2 GiB and 10% of it."""
    machine = Machine.create(folder / "sim", "1xT4")
    os.link(machine.libraries / "machine", folder / "machine")
    listing = aliquot("devices", "--json", env=machine.environment(os.environ)).stdout
    preload = limiter_for(folder, 1, (Slice(json.loads(listing)["devices"][0]["id"], "nvidia", 0, 2048, 10),))
    preload.unlink()
    shutil.copy(ROOT / "dist" / arch / LIMITER, preload)
    return preload


class OldSystem:
    """glibc 2.17's own loader under qemu, with the simulator built for the same target."""

    def __init__(self, arch, folder):
        self.arch, self.folder = arch, folder
        self.libraries = TESTBED / f"conda/{arch}-conda-linux-gnu/sysroot/lib64"
        self.compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{arch}-linux-gnu.2.17"]
        self.drivers = [folder / name for name in DRIVERS]
        (folder / "start.c").write_text(START_UP_CODE)
        settings = [f"CC={' '.join(self.compiler)}", f"OUT={folder}", f"LDFLAGS={folder}/start.c"]
        subprocess.run(["make", "-sj2", "-C", ROOT / "native", *settings, *self.drivers], check=True)
        self.preload = limited_machine(folder, arch)

    def build(self, name, *arguments):
        flags = ["-D_GNU_SOURCE", "-O1", "-I", ROOT / "native/include"]
        subprocess.run([*self.compiler, *flags, *arguments, "-o", self.folder / name], check=True)
        return self.folder / name

    def run(self, *command, preload=None):
        variables = f"LD_PRELOAD={preload or self.preload},LD_LIBRARY_PATH={self.folder}:{self.libraries}"
        loader = [f"qemu-{self.arch}-static", "-E", variables, self.libraries / "ld-2.17.so", "--inhibit-cache"]
        done = subprocess.run([*loader, *command], capture_output=True, text=True)
        assert (done.returncode, complaints(done.stderr)) == (0, [])
        return done.stdout


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def old(sandboxed, request, tmp_path_factory):
    return OldSystem(request.param, tmp_path_factory.mktemp("old"))


def test_it_needs_only_the_libc_of_glibc_2_17(old):
    assert 0 < max(map(int, re.findall(rb"GLIBC_2\.(\d+)", old.preload.read_bytes()))) <= 17
    needed = re.findall(r"NEEDED.*\[(.*)\]", subprocess.check_output(["readelf", "-d", old.preload], text=True))
    assert [name for name in needed if not name.startswith("ld-linux")] == ["libc.so.6"]


def test_it_limits_on_glibc_2_17(old):
    assert old.run(old.build("probe", SOURCES / "probe.c", old.drivers[0], "-ldl")).count(": 2") == 9


LEAST_RUNTIME = """
int rtGetDeviceCount(int *count) { *count = 1; return 0; }
int rtGetDevice(int *device) { *device = 0; return 0; }
int rtGetDevicePhyIdByIndex(int device, int *physical) { *physical = 5; return 0; }
int rtMalloc(void **out, long bytes, int type, short module) { *out = (void *)bytes; return module; }
double aclrtFree(long a, long b, long c, long d, long e, long f, long g, long h, long i, double x, double y)
{ return a + 2*b + 3*c + 4*d + 5*e + 6*f + 7*g + 8*h + 9*i + x / y; }
"""
ITS_CALLER = """
#include <stdio.h>
int rtMalloc(void **, long, int, short);
double aclrtFree(long, long, long, long, long, long, long, long, long, double, double);
int main(void) {
    void *address;
    printf("%d ", rtMalloc(&address, 1L << 30, 0, 0));
    printf("%d ", rtMalloc(&address, 3L << 29, 0, 0));
    printf("%g", aclrtFree(1, 1, 1, 1, 1, 1, 1, 1, 1, 9, 3));
}
"""


def test_its_gates_limit_a_soft_slice_and_keep_a_namesakes_arguments(old):
    """Each architecture has its own gates. This library has too little of AscendCL to be taken for it."""
    (old.folder / "runtime.c").write_text(LEAST_RUNTIME)
    (old.folder / "caller.c").write_text(ITS_CALLER)
    runtime = old.build("libruntime.so", "-shared", "-fPIC", "-Wl,-soname,libruntime.so", old.folder / "runtime.c")
    preload = limiter_for(old.folder, 2, (Slice("chip", "Ascend910B3", 5, 2048, 0, mode="soft"),))
    preload.unlink()
    shutil.copy(old.preload, preload)
    assert old.run(old.build("caller", old.folder / "caller.c", runtime), preload=preload) == "0 207001 48"


@pytest.mark.parametrize("build", ["linked", "lookups"])
def test_it_limits_and_caps_a_deep_library_on_glibc_2_17(old, build):
    """The program itself has no libpthread.so.0, which the limiter needs for a cap."""
    program = old.build("open_deep", SOURCES / "open_deep.c", "-ldl")
    assert b"libpthread" not in program.read_bytes()
    linking = ["-DLINKED", *old.drivers] if build == "linked" else []
    library = old.build(f"{build}.so", "-shared", "-fPIC", SOURCES / "deep.c", *linking, "-ldl")
    assert by_route(old.run(program, library, "allocate")) == all_limited(build)
    assert int(by_route(old.run(program, library, "burn"))["busy"]) < 13


def test_a_library_that_libc_itself_loads_can_use_dlsym_on_glibc_2_17(old):
    """As a name service's module is loaded, into a program that has no libdl.so.2."""
    (old.folder / "module.c").write_text("""
        #include <dlfcn.h>
        #include <stdio.h>
        __attribute__((constructor)) static void start(void) {
            puts(dlsym(dlopen("libm.so.6", RTLD_LAZY), "cos") ? "found" : "missing");
        }
    """)
    (old.folder / "host.c").write_text("""
        __attribute__((weak)) void *__libc_dlopen_mode(const char *, int);
        int main(int count, char **arguments) { return !__libc_dlopen_mode(arguments[1], 1); }
    """)
    module = old.build("module.so", "-shared", "-fPIC", old.folder / "module.c", "-ldl")
    host = old.build("host", "-fPIE", "-pie", old.folder / "host.c")
    assert b"libdl" not in host.read_bytes()
    assert old.run(host, module) == "found\n"


def test_it_limits_in_an_image_that_has_only_libc(sandboxed, tmp_path):
    """A root with this machine's loader and libc.so.6, in which the limiter is preloaded as in a pod."""
    root, folder = tmp_path, tmp_path / "gpu"
    folder.mkdir()
    preload = limited_machine(folder, os.uname().machine).relative_to(root)
    for name in DRIVERS:
        shutil.copy(NATIVE_DIR / name, folder)
    compile_c(root / "probe", SOURCES / "probe.c", folder / DRIVERS[0], "-Wl,-rpath,/gpu")
    for path in re.findall(
        r"/\S*(?:libc\.so\.6|ld-linux\S*)", subprocess.check_output(["ldd", "/bin/true"], text=True)
    ):
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "etc").mkdir()
    (root / "etc/ld.so.preload").write_text(f"/{preload}\n")
    done = subprocess.run(["chroot", root, "/probe"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count(": 2"), complaints(done.stderr)) == (0, 9, [])
