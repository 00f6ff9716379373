"""Green contexts, which SGLang and PyTorch use to divide a GPU's multiprocessors."""

import pytest

pytestmark = pytest.mark.simulator_only  # A real driver wants a description of the multiprocessors.

GREEN = """
    import time
    ok(cu.cuInit(0))
    def green_context(device=0):
        return cu.cuGreenCtxCreate(cu.CUdevResourceDesc(1), device, 1)
"""


def test_launches_in_green_contexts_that_come_and_go_are_held_back(lab):
    script = """
    start()
    burn = burner()
    def in_a_new_context(count):
        green = ok(green_context())
        stream = ok(cu.cuGreenCtxStreamCreate(green, 1, 0))
        for _ in range(count):
            burn(2_000_000, stream)
        ok(cu.cuStreamSynchronize(stream)), ok(cu.cuStreamDestroy(stream)), ok(cu.cuGreenCtxDestroy(green))
    in_a_new_context(10)
    began = time.monotonic()
    for _ in range(3):
        in_a_new_context(25)
    tell(0.15 / (time.monotonic() - began))
    """
    assert lab.run("--memory 2Gi --cores 10", GREEN + script) < 0.13


def test_the_primary_context_under_a_green_one_is_charged(lab):
    assert lab.run("--memory 100", GREEN + "    tell(int(green_context()[0]))") == 2


def test_a_green_context_is_refused_on_a_neighbours_gpu(new_lab):
    script = "    import os; os.environ.pop('CUDA_VISIBLE_DEVICES')" + GREEN
    script += "    tell(sorted(int(green_context(device)[0]) for device in (0, 1)))"
    assert new_lab("2xA100-80GB").run("--gpus 1", script) == [0, 800]
