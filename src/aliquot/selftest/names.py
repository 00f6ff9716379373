"""The names of all checks, and of all parts of a recording, in the order in which they run."""

from itertools import chain

from aliquot.selftest.registry import SELFTESTS

CHECKS = tuple(chain.from_iterable(entry.checks for entry in SELFTESTS.values()))
PARTS = tuple(chain.from_iterable(entry.parts for entry in reversed(SELFTESTS.values())))
