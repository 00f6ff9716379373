"""Libraries opened with RTLD_DEEPBIND look in their own dependencies before they look in the preloaded limiter."""

import pytest

from tests.helpers import ROOT
from tests.limiter.deep_libraries import BUILDS, DRIVERS, all_limited, by_route, compile_c, compile_library, complaints

pytestmark = pytest.mark.simulator_only


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The program finds its libraries only through its own RUNPATH."""
    folder = tmp_path_factory.mktemp("deep")
    (folder / "lib").mkdir()
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib"
    compile_c(folder / "open_deep", ROOT / "tests/limiter/open_deep.c", "-rdynamic", runpath)
    for name, flags in BUILDS.items():
        compile_library(folder / f"lib/{name}.so", ROOT / "tests/limiter/deep.c", *flags)
        compile_library(folder / f"lib/over-{name}.so", "-Wl,--no-as-needed", folder / f"lib/{name}.so")
    return folder


def results(job):
    output, errors = job.finish()
    assert complaints(errors) == []
    return by_route(output)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    ("library", "earlier"),
    [("{}.so", []), ("over-{}.so", []), ("{}.so", ["libcuda.so.1"])],
    ids=["itself", "as a dependency", "after the driver"],
)
def test_every_route_is_limited(lab, folder, build, library, earlier):
    job = lab.start("--memory 2Gi", folder / "open_deep", library.format(build), "allocate", *earlier)
    assert results(job) == all_limited(build)


def test_a_library_with_no_start_up_code_is_limited_once_its_constructors_have_run(lab, folder):
    compile_library(folder / "lib/bare.so", ROOT / "tests/limiter/deep.c", "-nostartfiles", *BUILDS["hardened"])
    found = results(lab.start("--memory 2Gi", folder / "open_deep", "bare.so", "allocate", "libcuda.so.1"))
    assert found == all_limited("hardened") | {"constructor": found["constructor"]}


def test_their_launches_are_capped(new_lab, folder):
    """A busy machine can only lower the figure, and with no cap it is near 100."""
    jobs = [
        new_lab("1xT4").start("--memory 2Gi --cores 10", folder / "open_deep", f"{build}.so", "burn")
        for build in BUILDS
    ]
    assert [int(results(job)["busy"]) < 13 for job in jobs] == [True] * len(BUILDS)


def test_they_bind_to_all_else_as_without_the_limiter(lab, folder):
    source = r"""
        #include <dlfcn.h>
        #include <stdio.h>
        const char *whose(void) { return "its own"; }
        const char *cuMemFree_v2(void) { return "its own"; }
        void report(void) {
            const char *(*by_default)(void) = dlsym(RTLD_DEFAULT, "whose");
            printf("call: %s\nRTLD_DEFAULT: %s\n", whose(), by_default());
            printf("a driver's name: %s\n", cuMemFree_v2());
            printf("its RUNPATH: %s\n", dlopen("beside.so", RTLD_NOW) ? "kept" : "lost");
            printf("missing: %s\n", !dlsym(RTLD_DEFAULT, "nothing") && dlerror() ? "reported" : "unreported");
        }
    """
    (folder / "lib/own").mkdir()
    compile_library(folder / "lib/own/beside.so", source="int nothing_much;")
    runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/own"
    compile_library(folder / "lib/own.so", runpath, "-Wl,--no-as-needed", *DRIVERS, source=source)
    command = [folder / "open_deep", "own.so", "report"]
    expected = {"call": "its own", "RTLD_DEFAULT": "its own", "a driver's name": "its own"}
    expected |= {"its RUNPATH": "kept", "missing": "reported"}
    assert results(lab.spawn(command)) == expected
    assert results(lab.start("--memory 2Gi", *command)) == expected


def test_a_library_that_is_missing_is_reported_and_the_driver_is_not_loaded_for_others(lab, folder):
    errors = lab.start("--memory 2Gi", folder / "open_deep", "absent.so", "report").finish(2)[1]
    assert "absent.so: cannot open shared object file" in errors
    source = """
        #include <dlfcn.h>
        #include <stdio.h>
        void report(void) { printf("driver: %s", dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) ? "loaded" : "no"); }
    """
    compile_library(folder / "lib/plain.so", source=source)
    assert results(lab.start("--memory 2Gi", folder / "open_deep", "plain.so", "report")) == {"driver": "no"}


def test_a_dlopen_that_the_program_links_to_is_still_called(lab, folder):
    """Sanitizers and profilers have one."""
    source = r"""
        #include <dlfcn.h>
        #include <stdio.h>
        void *dlopen(const char *file, int flags) {
            puts("wrapper: called");
            return ((__typeof__(&dlopen))dlsym(RTLD_NEXT, "dlopen"))(file, flags);
        }
    """
    compile_library(folder / "wrapper.so", source=source)
    source = '#include <dlfcn.h>\nint main(void) { return !dlopen("libm.so.6", RTLD_LAZY); }'
    compile_c(folder / "wrapped", folder / "wrapper.so", source=source)
    assert results(lab.start("--memory 2Gi", folder / "wrapped")) == {"wrapper": "called"}
