"""The files of installed Python packages."""

import base64
import csv
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from aliquot.flow.cache.values import digest_of
from aliquot.flow.record.ignored import packages_folder

_PLUGIN_SECTION = re.compile(rb"(?m)^\[(?!console_scripts|gui_scripts).*(?:\n(?!\[).*)*")


def package_of(path: str) -> str | None:
    """Return the name of the package that holds this file, as it is imported."""
    folder = packages_folder(path)
    if folder is None or folder == path:
        return None
    top_name = path[len(folder) + 1 :].partition("/")[0]
    return top_name.partition(".")[0].partition("-")[0]


def plugins_digest(folder: str) -> str:
    """Digest the entry points of a folder's packages, but not their commands, which no library looks for."""
    sections = []
    for path in Path(folder).glob("*-info/entry_points.txt"):
        sections += [section.strip() for section in _PLUGIN_SECTION.findall(path.read_bytes())]
    return digest_of(sorted(sections))[:32]


def installed_digest(path: str, status: os.stat_result) -> str | None:
    """Return a file's SHA-256 as its installer noted it, unless it has been written since. PyTorch has gigabytes."""
    folder = packages_folder(path)
    package = package_of(path)
    if folder is None or package is None:
        return None
    name = path[len(folder) + 1 :]
    with suppress(OSError, ValueError, csv.Error):
        distributions = [entry for entry in os.listdir(folder) if entry.endswith(".dist-info")]
        likeliest_first = sorted(distributions, key=lambda entry: not entry.lower().startswith(package.lower()))
        for distribution in likeliest_first:
            record = f"{folder}/{distribution}/RECORD"
            if not os.path.exists(record):
                continue
            installed_ns = os.stat(record).st_mtime_ns
            digest, size = _listed_files(record, installed_ns).get(name, ("", ""))
            if digest.startswith("sha256=") and size == str(status.st_size) and status.st_mtime_ns <= installed_ns:
                return base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=").hex()
    return None


@cache
def _listed_files(record: str, _mtime_ns: int) -> dict[str, tuple[str, str]]:
    with open(record, newline="", encoding="utf-8") as file:
        return {name: (digest, size) for name, digest, size in csv.reader(file)}
