"""The names of the checks of slices, in the order in which they run. A vendor may put a prefix before them."""

SLICE_CHECKS = (
    "memory-limit",
    "cap-30",
    "cap-70",
    "caps-side-by-side",
    "compute-figures",
    "memory-figures",
    "resize-memory",
    "resize-cap",
)
