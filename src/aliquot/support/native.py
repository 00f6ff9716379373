"""Where the package's compiled libraries are, and what the limiter expects beside itself."""

from pathlib import Path

NATIVE_DIR = Path(__file__).parent.parent / "_native"

LIMITER = "libaliquot-limiter.so"
INHERIT = "libaliquot-inherit.so"
RECORDER = "libaliquot-recorder.so"
VARIABLES_FILE = "environment"
GRANT_FILE = "grant/grant.json"
COUNTERS_FILE = "counters/v1"
COUNTERS_LOCKS_FILE = "counters/locks"
BOARD_DIR = "board"
BOARD_FILE = f"{BOARD_DIR}/v1"
AGENT_HOST_DIR = Path("/var/lib/aliquot")
POD_LIMITER_DIR = Path("/run/aliquot")
