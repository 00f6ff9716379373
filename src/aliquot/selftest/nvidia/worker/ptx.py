"""The selftest's kernels. The driver compiles them, for any GPU since Maxwell."""

MOST_GAPS = 2000
STACK_BYTES = 8192
TABLE_MIB = 64

_HEADER = """
.version 6.0
.target sm_52
.address_size 64
"""

# A loop of fixed length would take less time as the clock boosts, so this one goes by the GPU's nanosecond timer. It
# counts at most 4 us for one reading, which leaves out the time for which a neighbour had the GPU. Some GPUs' timers
# tick less often than that, so the loop's speed is still calibrated. `turns` ends it even if the timer stands still.
_TIMED_LOOP = """
    .reg .b64 left, turns, least, before, now, step;
    .reg .pred more;
    ld.param.u64 left, [amount];
    mov.b64 turns, left;
    mov.u64 before, %globaltimer;
again:
    mov.u64 now, %globaltimer;
    sub.u64 step, now, before;
    {each_turn}
    mov.b64 before, now;
    min.u64 step, step, 4000;
    sub.s64 left, left, step;
    sub.s64 turns, turns, 1;
    min.s64 least, left, turns;
    setp.gt.s64 more, least, 0;
    @more bra again;
"""

_NOTE_GAP = f"""
    setp.gt.u64 is_gap, step, 50000;
    setp.lt.and.u64 is_gap, count, {MOST_GAPS}, is_gap;
    @is_gap st.global.u64 [next], before;
    @is_gap st.global.u64 [next+8], now;
    @is_gap add.u64 next, next, 16;
    @is_gap add.u64 count, count, 1;
"""

# `burn_noting_gaps` writes a 1 to show that it ran, the number of gaps, and then the start and the end of each.
BURN = f"""{_HEADER}
.visible .entry burn(.param .u64 amount) {{
    {_TIMED_LOOP.format(each_turn="")}
    ret;
}}

.visible .entry burn_noting_gaps(.param .u64 amount, .param .u64 output) {{
    .reg .b64 first, next, count;
    .reg .pred is_gap;
    ld.param.u64 first, [output];
    cvta.to.global.u64 first, first;
    add.u64 next, first, 16;
    mov.u64 count, 0;
    {_TIMED_LOOP.format(each_turn=_NOTE_GAP)}
    st.global.u64 [first], 1;
    st.global.u64 [first+8], count;
    ret;
}}
"""

# The compiler can't tell which words are used, so it has to keep them all.
LARGE_STACK = f"""{_HEADER}
.visible .entry large_stack(.param .u64 output) {{
    .local .align 8 .b8 depot[{STACK_BYTES}];
    .reg .b64 first, base, place, word;
    ld.param.u64 first, [output];
    cvta.to.global.u64 first, first;
    mov.u64 base, depot;
    ld.global.u64 place, [first];
    and.b64 place, place, {STACK_BYTES - 8};
    add.u64 place, base, place;
    st.local.u64 [place], first;
    ld.global.u64 place, [first+8];
    and.b64 place, place, {STACK_BYTES - 8};
    add.u64 place, base, place;
    ld.local.u64 word, [place];
    st.global.u64 [first], word;
    ret;
}}
"""

LARGE_MODULE = f"""{_HEADER}
.visible .global .align 8 .b8 table[{TABLE_MIB * 2**20}];

.visible .entry large_module(.param .u64 output) {{
    .reg .b64 word;
    ld.param.u64 word, [output];
    st.global.u64 [table], word;
    ret;
}}
"""
