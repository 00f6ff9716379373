"""Declared signatures, such as "float32[:, :], strided float32[:], int, float"."""

import ast
import re
import warnings

from aliquot.kernels.errors import RefusalError
from aliquot.kernels.types import INT, NONE, SIZES, Array, Number, Tuple, Type, weak
from aliquot.support.errors import suggestion

_SCALARS: dict[str, Type] = {name: Number(name) for name in SIZES}
_SCALARS |= {"int": INT, "float": weak("f", "float64"), "complex": weak("c", "float64")}
_MAX_LENGTH = 4000


def parse_signature(text: str) -> tuple[Type, ...]:
    if len(text) > _MAX_LENGTH:
        raise RefusalError(f"it is longer than {_MAX_LENGTH} characters.")
    expression = re.sub(r"\bstrided\s+", "~", text)  # Python's parser then reads the word as an operator.
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"[{expression}]", mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        tree = None
    if not isinstance(tree, ast.List):
        raise RefusalError("write a type for each argument, as in 'float32[:], int, float'.")
    return tuple(map(_type, tree.elts))


def _type(node: ast.expr, strided: bool = False) -> Type:
    match node:
        case ast.UnaryOp(ast.Invert(), ast.Subscript() as array):
            return _type(array, strided=True)
        case ast.Subscript(ast.Name(name), axes) if name in SIZES:
            parts = axes.elts if isinstance(axes, ast.Tuple) else [axes]
            if parts and all(isinstance(part, ast.Slice) and ast.unparse(part) == ":" for part in parts):
                return Array(name, len(parts), strided=strided)
        case ast.Name(name) if name in _SCALARS:
            return _SCALARS[name]
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            raise RefusalError(f"{name} is no dtype.{suggestion(name, SIZES)}")
        case ast.Tuple(items):
            return Tuple(tuple(map(_type, items)))
        case ast.Constant(None):
            return NONE
    raise RefusalError(
        "write each type as float32, float32[:], float32[:, :], strided float32[:], or a tuple of these."
    )
