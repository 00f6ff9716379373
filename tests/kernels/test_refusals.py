"""Mistakes are told in a few lines that point at the user's own code."""

import random
import runpy
import textwrap

import numpy as np
import pytest

from aliquot.kernels import KernelError, global_index, kernel
from aliquot.kernels.errors import RefusalError
from aliquot.kernels.signatures import parse_signature
from aliquot.kernels.types import SIZES, Array, Number, Tuple
from examples.kernels.basics import saxpy, tiled_product

HEAD = """import math, os, random
import numpy as np
from aliquot.kernels import *
TABLE, NAMES = np.ones(3), [1, 2]
def helper(x):
    return np.zeros(3)[0] + x
def endless(x):
    return endless(x)
def reach(x, i):
    return x[i]
def meet():
    barrier()
@kernel
def mine(y, x):
    i = global_index()
"""


@pytest.fixture
def failure(tmp_path):
    def launch(body, **options):
        path = tmp_path / "mine.py"
        path.write_text(HEAD + textwrap.indent(body, "    "))
        with pytest.raises(KernelError) as caught:
            runpy.run_path(path)["mine"].launch(np.zeros(300), np.ones((300, 2)), ndrange=300, **options)
        assert len(caught.traceback) <= 2
        return str(caught.value).replace(f"{tmp_path}/", "")

    return launch


@pytest.mark.parametrize(
    ("body", "marked", "says"),
    [
        ("t = np.zeros(3)", "np.zeros(3)", "np.zeros allocates"),
        ("t = [1, 2]", "[1, 2]", "allocates a list"),
        ("y[i] = sum(v for v in x[i])", "sum(v for v in x[i])", "isn't available in kernels"),
        ("t = {'é': 1}", "{'é': 1}", "allocates a dict"),
        ("print('é', f'{i}')", "f'{i}'", "allocates a string"),
        ("t = x[i] * 2", "x[i] * 2", "whole array"),
        ("t = x[i].copy()", "x[i].copy()", "no copy"),
        ("t = np.sqrt(x)", "np.sqrt(x)", "whole array"),
        ("x[i] = 0", "x[i]", "many elements"),
        ("y[i] = random.random()", "random.random()", "random_stream"),
        ("y[i] = len(os.getcwd())", "os.getcwd()", "isn't available in kernels"),
        ("y[i] = np.mean(x)", "np.mean(x)", "isn't available in kernels"),
        ("y[i] = TABLE[0]", "TABLE", "as an argument"),
        ("y[i] = NAMES[0]", "NAMES", "Use a tuple"),
        ("y[i] = math.sqr(2)", "math.sqr(2)", "Did you mean sqrt?"),
        ("y[i] = TABEL", "TABEL", "Did you mean TABLE?"),
        ("y[i / 2] = 1", "y[i / 2]", "Use //"),
        ("y[i, 0] = 1", "y[i, 0]", "too many"),
        ("y[i] = 1j", "y[i]", "complex"),
        ("y[i] = 2**70 & i", "2**70 & i", "64 bits"),
        ("raise ValueError", "raise ValueError", "assert"),
        ("return y[i]", "return y[i]", "returns nothing"),
        ("total += 1", "total", "before it is given a value"),
        ("t = 1\nt = x", "t = x", "one type"),
        ("a, b = global_index()", "a, b = global_index()", "tuple is needed"),
        ("t = private_array(len(y), np.float32)", "private_array(len(y), np.float32)", "known when compiling"),
        ("t = group_array(7000, np.float64)", "group_array(7000, np.float64)", "56000 bytes"),
        ("t = private_array((100, 100), float)", "private_array((100, 100), float)", "80000 bytes"),
        ("atomic_xor(y, 0, 1)", "atomic_xor(y, 0, 1)", "not on float64"),
        ("atomic_add(y, 0)", "atomic_add(y, 0)", "missing a required argument: 'value'"),
        ("y[i] = np.uint64(i) < i", "np.uint64(i) < i", "signed"),
        ("if i < 5:\n    barrier()", "i < 5", "through i"),
        ("if y[i] > 5:\n    return\nbarrier()", "y[i] > 5", "barrier"),
        ("for n in range(local_index()):\n    barrier()", "range(local_index())", "barrier"),
        ("for n in range(3):\n    if i == n:\n        break\n    barrier()", "i == n", "barrier"),
        ("n = 2\nif i:\n    n = 3\nwhile n:\n    barrier()", "n", "through n"),
    ],
)
def test_what_a_gpu_cannot_run_is_refused_on_the_cpu(failure, body, marked, says):
    first, line, marks = failure(body).splitlines()
    number = int(first.split(":")[1])
    assert (first.split(":")[0], (HEAD + body).splitlines()[number - 1].strip()) == ("mine.py", line.strip())
    assert line[marks.index("^") : len(marks)] == marked
    assert says in first


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ("y[i] = helper(1.0)", "mine.py:6: in helper: np.zeros allocates"),
        ("y[i] = endless(i)", "mine.py:8: in endless: endless calls itself"),
        ("meet()", "mine.py:12: in meet: barrier() belongs in the kernel"),
    ],
)
def test_a_mistake_in_a_device_function_names_its_caller(failure, body, first):
    lines = failure(body).splitlines()
    assert lines[0].startswith(first)
    assert lines[3:] == ["  called from mine, mine.py:16"]


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ("y[i + 1] = 0", "16: in mine: index 300 is out of bounds for axis 0, whose size is 300 (item 299)."),
        (
            "barrier()\ny[i] = x[i, i - 1]",
            "17: in mine: index -1 is out of bounds for axis 1, whose size is 2 (item 0).",
        ),
        (
            "y[i] = reach(y, i) + reach(x[0], 2 * (i == 7))",
            "10: in reach: index 2 is out of bounds for axis 0, whose size is 2 (item 7).",
        ),
        ("y[i] = 1 // (i - 9)", "16: in mine: an integer is divided by zero (item 9)."),
        ("assert i != 4", "16: in mine: the assertion failed (item 4)."),
    ],
)
def test_debug_mode_names_the_line_and_the_item(failure, body, first):
    assert failure(body, debug=True, threads=1).splitlines()[0] == f"mine.py:{first}"


def test_a_helper_that_was_edited_after_its_import_is_not_taken_from_the_file(tmp_path):
    path = tmp_path / "helper.py"
    path.write_text("def value():\n    return 1\n")
    value = runpy.run_path(path)["value"]
    path.write_text("def value():\n    return 1000\n")

    def fill(y):
        y[0] = value()

    with pytest.raises(KernelError, match="restart if the file has changed"):
        kernel(fill).launch(np.zeros(1), ndrange=1)


def test_a_bad_index_on_any_thread_is_an_index_error():
    x = np.zeros(1_000_000, np.float32)
    for _ in range(10):
        with pytest.raises(IndexError, match="index 999999 is out"):
            saxpy.launch(x, 1.0, x[1:].copy(), ndrange=x.size, threads=4, debug=True)


X, SQUARE = np.zeros(4, np.float32), np.zeros((4, 4), np.float32)


@pytest.mark.parametrize(
    ("launch", "says"),
    [
        (lambda: saxpy(X, 1.0, X), r"saxpy.launch\("),
        (lambda: saxpy.launch(X, X, ndrange=4), "missing a required argument: 'x'"),
        (lambda: saxpy.launch(X, 1.0, [1.0], ndrange=1), "x is a list.*np.asarray"),
        (lambda: saxpy.launch(X, 2**64, X, ndrange=1), "a needs more than 64 bits"),
        (lambda: saxpy.launch(X.astype(">f4"), 1.0, X, ndrange=1), "y is of >f4"),
        (lambda: saxpy.launch(np.broadcast_to(X, 4), 1.0, X, ndrange=1), "read-only"),
        (lambda: saxpy.launch(X, 1.0, X, ndrange=4.0), "ndrange is 4.0"),
        (lambda: saxpy.launch(X, 1.0, X, ndrange=-1), "ndrange is -1"),
        (lambda: saxpy.launch(X, 1.0, X, ndrange=4, group=2048), "1024 items"),
        (lambda: tiled_product.launch(SQUARE, SQUARE, SQUARE, ndrange=16), "needs 2 sizes"),
        (global_index, "only inside a kernel"),
        (lambda: kernel(eval("lambda y: None")), "source of <lambda> can't be found"),
        (lambda: kernel(lambda y: None, signatures="flaot32[:]"), "Did you mean float32"),
        (lambda: kernel(lambda y: None, signatures="int, int"), "1 parameters"),
    ],
)
def test_a_bad_launch_is_explained(launch, says):
    with pytest.raises(KernelError, match=says):
        launch()


def test_signatures_read_back_and_mangled_ones_never_crash():
    choose = random.Random(5)

    def some_type(depth=0):
        dtype = choose.choice(list(SIZES))
        if depth < 2 and choose.random() < 0.2:
            return Tuple(tuple(some_type(depth + 1) for _ in range(choose.randint(1, 3))))
        return choose.choice([Number(dtype), Array(dtype, choose.randint(1, 4), strided=choose.random() < 0.5)])

    refused = 0
    for _ in range(500):
        types = tuple(some_type() for _ in range(choose.randint(1, 4)))
        text = ", ".join(map(str, types))
        assert parse_signature(text) == types
        at = choose.randrange(len(text))
        try:
            parse_signature(text[:at] + choose.choice("[]():,~'\0 1(") * choose.choice([1, 300]) + text[at + 1 :])
        except RefusalError:
            refused += 1
    assert refused > 300
