"""Which variables a script can read. A shell copies them all as it starts, so only its text can tell."""

import re
from collections.abc import Container

_NAME = r"[A-Za-z_]\w*"
_EXPANDED = re.compile(rf"(?:\$[{{(]?[#!]?|-v )({_NAME})")  # in the shell and make
# In Perl, awk, jq, Tcl and Python.
_LOOKED_UP = re.compile(rf"\b(?:ENV|ENVIRON|env|environ|environ\.get|getenv)[\[{{(.]['\"]?({_NAME})")
_ARITHMETIC = re.compile(r"\(\((.{1,200}?)\)\)")
_COMPUTES_NAMES = re.compile(
    r"\$\{!(?!\w+\[)|%ENV\b|\bENV(IRON)?[\[{](\$|\w+\])|\bin ENVIRON"
    r"|(^|[;&|({]|\bthen|\bdo|\belse)[ \t]*"
    r"(eval\s|compgen\s|(declare|local|typeset|export) -[a-z]*[np]|(set|export|declare -x)[ \t]*($|[|>)]))",
    re.MULTILINE,
)


def variables_named(text: str, inherited: Container[str]) -> set[str]:
    """Return names of variables, and "*" if the script may compute a name."""
    names = {*_EXPANDED.findall(text), *_LOOKED_UP.findall(text)}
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
