"""Writes one result whole: as JSON, with files of their own for the parts that JSON can't hold."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, NoReturn

from aliquot.flow.output.arrays import Saved, is_array, needs_file, save_array, with_suffix
from aliquot.flow.output.frames import is_frame, save_frame
from aliquot.flow.output.plain import Converter, Place, describe
from aliquot.support.errors import InputError
from aliquot.support.text import printable

_LONGEST_STEM = 100


def save_result(value: Any, name: str, folder: Path, work_folder: Path) -> list[Saved]:
    """Write the value into an empty folder, as `name` with a suffix, and its parts under `name/`.

    Return the files that are not JSON. Raise InputError, naming the part, if some of it can't be written.
    """
    if isinstance(value, bytes | bytearray):
        path = folder / f"{name}.bin"
        path.write_bytes(value)
        return [Saved(path, "path.read_bytes()")]
    saver = _Saver(folder, work_folder)
    converted = saver.convert(value, (name,))
    if not _gets_own_file(value):
        with open(folder / f"{name}.json", "w") as file:
            json.dump(converted, file, indent=2)
            print(file=file)
    return saver.saved


def copy_path(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target)
    else:
        shutil.copyfile(source, target)


def _gets_own_file(value: Any) -> bool:
    return is_frame(value) or (is_array(value) and needs_file(value))


class _Saver(Converter):
    """In the JSON, the path of a part's file stands in the part's place."""

    def __init__(self, folder: Path, work_folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._work_folder = work_folder
        self._stems: set[Path] = set()
        self.saved: list[Saved] = []

    def unwritable(self, place: Place, reason: str) -> NoReturn:
        raise InputError(
            f"{describe(place)} can't be written whole: {printable(reason)}. "
            "Return plain data in its place, or save it in the task and return the file's Path."
        )

    def convert_object(self, value: Any, place: Place) -> Any:
        # The work folder gets cleaned, and stays behind when the delivery is handed on.
        if isinstance(value, Path) and value.is_relative_to(self._work_folder):
            return self._copy(value, place)
        if not _gets_own_file(value):
            return super().convert_object(value, place)
        save = save_frame if is_frame(value) else save_array
        files = save(value, self._new_stem(place))
        self.saved += files
        return str(files[-1].path.relative_to(self._folder))

    def _copy(self, source: Path, place: Place) -> str:
        if not source.exists():
            raise InputError(f"{describe(place)} is {printable(os.path.relpath(source))}, which its task didn't leave.")
        target = self._new_stem(place) / source.name.lstrip(".")
        copy_path(source, target)
        return str(target.relative_to(self._folder))

    def _new_stem(self, place: Place) -> Path:
        """Return a path for a part, named for the keys that lead to it."""
        name, *keys = place
        first_choice = self._folder / str(name)
        if keys:
            # With no dots, no stem can be taken for another with its suffix.
            words = re.sub(r"[^\w=+-]", "_", "-".join(map(str, keys)), flags=re.ASCII)
            first_choice /= words[:_LONGEST_STEM] or "_"
        stem = first_choice
        number = 1
        while stem in self._stems:
            number += 1
            stem = with_suffix(first_choice, f"-{number}")
        self._stems.add(stem)
        stem.parent.mkdir(exist_ok=True)
        return stem
