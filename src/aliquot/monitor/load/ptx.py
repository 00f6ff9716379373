"""The loads' kernels, as PTX that the driver compiles for whatever GPU it has.

Each repeats its body as many times as its first parameter says. Operands come from the thread's id and results go to
volatile memory, so the compiler can neither work them out nor drop them.
"""

from typing import NamedTuple

CHAINS = 8  # independent of each other, so that a unit never waits for its last result
STEPS = 16  # along each chain per repeat, so that counting the repeats costs little
BYTES_PER_THREAD = 16  # that burn_memory reads and writes per repeat
_TILE_REGISTERS = 8  # in which each thread holds its part of a matrix


class Source(NamedTuple):
    name: str
    architecture: int  # the oldest that runs it
    text: str


def _kernel(
    name: str, setup: list[str], body: list[str], ending: list[str], *, architecture: int = 50, parameters: str = ""
) -> Source:
    def block(lines: list[str]) -> str:
        return "\n".join(f"    {line};" for line in lines)

    text = f"""\
.version 6.3
.target sm_{architecture}
.address_size 64
.visible .entry {name}(.param .u64 count{parameters}) {{
    .shared .align 8 .b8 sink[8];
    .reg .u64 left;
    .reg .b32 thread;
    .reg .pred more;
    ld.param.u64 left, [count];
    mov.u32 thread, %tid.x;
{block(setup)}
again:
{block(body)}
    sub.u64 left, left, 1;
    setp.gt.s64 more, left, 0;
    @more bra again;
{block(ending)}
    ret;
}}
"""
    return Source(name, architecture, text)


def _arithmetic(name: str, kind: str, bits: int, half: int, architecture: int = 50) -> Source:
    """x = x * a + a, where a is a little over `half`, the bits of 0.5. So x stays near 1."""
    chains = range(CHAINS)
    setup = [
        f".reg .b{bits} a, x<{CHAINS}>",
        f"cvt.u{bits}.u32 a, thread",
        f"and.b{bits} a, a, 31",
        f"or.b{bits} a, a, {half:#x}",
        *(f"add.u{bits} x{chain}, a, {chain + 1}" for chain in chains),
    ]
    body = [f"fma.rn.{kind} x{chain}, x{chain}, a, a" for chain in chains] * STEPS
    ending = [f"st.volatile.shared.b{bits} [sink], x{chain}" for chain in chains]
    return _kernel(name, setup, body, ending, architecture=architecture)


def _vector(registers: list[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def _tensor() -> Source:
    """Products of 16 by 16 matrices that stay in registers. WMMA is the one form that every tensor core runs."""
    tile_count = CHAINS // 2
    sums = [f"sum{number}" for number in range(tile_count * _TILE_REGISTERS)]
    setup = [
        f".reg .b32 a, sum<{len(sums)}>",
        "or.b32 a, thread, 0x14001400",  # two halves of about 0.001
        *(f"add.u32 {register}, a, {number}" for number, register in enumerate(sums)),
    ]
    matrix = _vector(["a"] * _TILE_REGISTERS)
    step = []
    for start in range(0, len(sums), _TILE_REGISTERS):
        tile = _vector(sums[start : start + _TILE_REGISTERS])
        step.append(f"wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {tile}, {matrix}, {matrix}, {tile}")
    body = step * STEPS
    ending = [f"st.volatile.shared.b32 [sink], {register}" for register in sums]
    return _kernel("burn_tensor", setup, body, ending, architecture=70)


def _memory() -> Source:
    """The grid sweeps round a buffer whose size is a power of two, adding to every word."""
    setup = [
        ".reg .b32 block, width, blocks, word<4>",
        ".reg .b64 start, wrap, offset, stride, at",
        "ld.param.u64 start, [buffer]",
        "cvta.to.global.u64 start, start",
        "ld.param.u64 wrap, [size]",
        "sub.u64 wrap, wrap, 1",
        "mov.u32 block, %ctaid.x",
        "mov.u32 width, %ntid.x",
        "mov.u32 blocks, %nctaid.x",
        "mad.lo.u32 block, block, width, thread",
        "mul.lo.u32 blocks, blocks, width",
        f"mul.wide.u32 offset, block, {BYTES_PER_THREAD}",
        f"mul.wide.u32 stride, blocks, {BYTES_PER_THREAD}",
    ]
    body = [
        "and.b64 offset, offset, wrap",
        "add.u64 at, start, offset",
        "ld.global.cg.v4.u32 {word0, word1, word2, word3}, [at]",
        *(f"add.u32 word{number}, word{number}, thread" for number in range(4)),
        "st.global.cg.v4.u32 [at], {word0, word1, word2, word3}",
        "add.u64 offset, offset, stride",
    ]
    return _kernel("burn_memory", setup, body, ending=[], parameters=", .param .u64 buffer, .param .u64 size")


SPIN = _kernel(
    "burn_spin",
    setup=[".reg .b32 ticks"],
    body=["mov.u32 ticks, %clock", "xor.b32 thread, thread, ticks"],
    ending=["st.volatile.shared.b32 [sink], thread"],
)
FP64 = _arithmetic("burn_fp64", "f64", bits=64, half=0x3FE0000000000000)
FP32 = _arithmetic("burn_fp32", "f32", bits=32, half=0x3F000000)
FP16 = _arithmetic("burn_fp16", "f16x2", bits=32, half=0x38003800, architecture=53)
TENSOR = _tensor()
MEMORY = _memory()
