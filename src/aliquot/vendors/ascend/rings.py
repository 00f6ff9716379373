"""How many Ascend chips one container may have, where HCCS links a server's chips in two rings.

These are the limits of Huawei's own scheduler. A container keeps to one ring, or takes the same places in both.
"""

# Both are by the size of a ring.
_REFUSED_COUNTS = {4: (3, 5, 6, 7), 8: (9, 11, 13, 15)}
_ALLOWED_COUNTS_IN_WORDS = {4: "1, 2, 4 or 8", 8: "up to 8, 10, 12, 14 or 16"}


def can_link(ring_size: int, count: int) -> bool:
    return count not in _REFUSED_COUNTS[ring_size]


def explain_counts(ring_size: int) -> str:
    return f"with HCCS rings of {ring_size} chips, a job can have {_ALLOWED_COUNTS_IN_WORDS[ring_size]}"
