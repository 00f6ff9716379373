"""Where things are in the counters file. native/limiter/core/counters.h defines the same layout."""

import struct

SLICES = 32
ROWS = 1024
WISHES = 64

# Bytes that are locked. The locks say nothing about what those bytes hold.
CHARGING_BYTE = 0
FIRST_ROW_BYTE = 16  # A process locks this byte plus its row's number for as long as it lives.
FIRST_FOLLOWER_BYTE = FIRST_ROW_BYTE + ROWS  # It locks one of these too, if its limiter follows the live limits.

# The header has the job's id and how many rows are in use, and then these fields for each slice.
SLICE_FIELDS = ("paid_until", "context_bytes", "peak_bytes", "refusals")
HEADER = struct.Struct(f"2Q{len(SLICE_FIELDS) * SLICES}Q")
ROW = struct.Struct(f"{SLICES}Q")  # the bytes that one process holds of each slice
WORD = struct.Struct("Q")
ROWS_AT = HEADER.size
ASKING_AT = ROWS_AT + ROWS * ROW.size  # a word for each row, with the bytes that its process is being charged for
_TOLD_AT = ASKING_AT + ROWS * WORD.size

# The live block follows. A limiter that can't be resized neither reads nor writes it.
LIVE_AT = _TOLD_AT + WORD.size
LIVE_VERSION = b"aliquot1"
LIVE_HEADER = struct.Struct("8sB???4x")  # the fields of `limits.Status`
GENERATION_AT = LIVE_AT + len(LIVE_VERSION)
SHRINKING_AT = GENERATION_AT + 1

WISH = struct.Struct("IHBB")  # KiB, row, slice, and a ticket that is 0 in an empty seat
WISHES_AT = LIVE_AT + LIVE_HEADER.size
DENIALS_AT = WISHES_AT + WISHES * WISH.size  # A wish is denied by copying it to its place here.

# There are two tables of sizes. The generation's parity says which is in force.
SIZE = struct.Struct("4I")  # the fields of `limits.Limit`
TABLE_BYTES = WORD.size + SLICES * SIZE.size  # how often a guarantee has changed, and then each slice's size
TABLES_AT = DENIALS_AT + WISHES * WISH.size

_NOTES_BYTES = 24  # for each slice, that only limiters read
COUNTERS_BYTES = TABLES_AT + 2 * TABLE_BYTES + SLICES * _NOTES_BYTES
