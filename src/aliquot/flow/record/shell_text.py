"""Which variables a script can read. A shell copies them all as it starts, so only its text can tell."""

import re
from collections.abc import Container

_NAME = r"[A-Za-z_]\w*"
# In the shell, make, Perl, awk, jq, Tcl and Python.
_EXPANDED = re.compile(
    rf"(?:\$[{{(]?[#!]?|\b(?:ENV|ENVIRON|env|environ|environ\.get|getenv)[\[{{(.]['\"]?|-v )({_NAME})"
)
_ARITHMETIC = re.compile(r"\(\((.{1,200}?)\)\)")
_COMPUTES_NAMES = re.compile(
    r"\$\{!(?!\w+\[)|%ENV\b|\bENV(IRON)?[\[{](\$|\w+\])|\bin ENVIRON"
    r"|(^|[;&|({]|\bthen|\bdo|\belse)[ \t]*"
    r"(eval\s|compgen\s|(declare|local|typeset|export) -[a-z]*[np]|(set|export|declare -x)[ \t]*($|[|>)]))",
    re.MULTILINE,
)


def variables_named(text: str, inherited: Container[str]) -> set[str]:
    """Return names of variables, and "*" if the script may compute a name."""
    names = set(_EXPANDED.findall(text))
    for expression in _ARITHMETIC.findall(text):
        names.update(re.findall(_NAME, expression))
    if re.fullmatch(_NAME, text):  # such as printenv's operand
        names.add(text)
    for word in set(re.findall(_NAME, text)):
        exported_function = f"BASH_FUNC_{word}%%"
        names.update(name for name in (word, exported_function) if name in inherited)
    if _COMPUTES_NAMES.search(text):
        names.add("*")
    return names
