"""A task's script without what can't change its result."""

import re

from aliquot.flow.tasks import Task

# A line whose quotes and expansions all end on it, and then perhaps a comment.
_WHOLE_LINE = re.compile(
    r"""(?P<code>(?: [^'"\\`\s$] | \s(?!\s*\#) | \\. | '[^']*' | "(?:[^"\\`]|\\.)*" | \$\{[^{}'"]*\} | \$(?![{']) )*+)
    (?:\s+\#.*)?""",
    re.VERBOSE,
)


def essence(task: Task) -> str:
    """Return a shell script without its comments and blank lines, as far as they can be told for certain."""
    text: str = task.body
    if task.kind != "shell" or "LINENO" in text:
        return text
    lines = text.split("\n")
    kept: list[str] = []
    for number, line in enumerate(lines):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        whole = _WHOLE_LINE.fullmatch(line)
        if whole is None or "<<" in line:  # What follows may be inside a string or a here-document.
            return "\n".join([*kept, *lines[number:]])
        kept.append(whole["code"])
    return "\n".join(kept)
