"""Makes each check of slices on one device."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from aliquot.selftest.run import Run
from aliquot.selftest.slices.caps import check_caps
from aliquot.selftest.slices.figures import check_compute_figures, check_memory_figures
from aliquot.selftest.slices.harness import Harness
from aliquot.selftest.slices.memory_limit import check_memory_limit
from aliquot.selftest.slices.pair import Pair, Phase
from aliquot.selftest.slices.resize import check_cap_resize, check_memory_resize


def check_slices(
    harness: Harness, run: Run, prefix: str = "", save: Callable[[Pair, Phase], None] = lambda pair, phase: None
) -> None:
    """`prefix` starts each check's name, and `save` gets each phase of load as it ends."""
    with ExitStack() as stack:
        pair = Pair(harness, stack, run.duration_s, scraping=f"{prefix}compute-figures" in run.asked, save=save)
        run.check(f"{prefix}memory-limit", partial(check_memory_limit, harness))
        run.check(f"{prefix}cap-30", partial(check_caps, pair, (30,)))
        run.check(f"{prefix}cap-70", partial(check_caps, pair, (70,)))
        run.check(f"{prefix}caps-side-by-side", partial(check_caps, pair, (30, 70)))
        run.check(f"{prefix}compute-figures", partial(check_compute_figures, pair))
        run.check(f"{prefix}memory-figures", partial(check_memory_figures, pair))
    # The pair has ended, and left all of the cores free.
    run.check(f"{prefix}resize-memory", partial(check_memory_resize, harness))
    run.check(f"{prefix}resize-cap", partial(check_cap_resize, harness, run.duration_s))
