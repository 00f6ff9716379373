"""A kernel that waits for its peers, as a collective's does. It needs no test tools, so the benchmarks use it too."""

# Each rank counts its arrivals in its own word of host memory, and spins until every other word has caught up.
MEET_PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry meet(.param .u64 arrivals, .param .u32 rank, .param .u32 ranks) {
    .reg .u64 words, at;
    .reg .u32 peer, ours, theirs, count;
    .reg .pred more;
    ld.param.u64 words, [arrivals];
    ld.param.u32 peer, [rank];
    ld.param.u32 count, [ranks];
    mad.wide.u32 at, peer, 4, words;
    ld.volatile.global.u32 ours, [at];
    add.u32 ours, ours, 1;
    st.volatile.global.u32 [at], ours;
    membar.sys;
    mov.u32 peer, 0;
spin:
    mad.wide.u32 at, peer, 4, words;
    ld.volatile.global.u32 theirs, [at];
    setp.lt.u32 more, theirs, ours;
    @more bra spin;
    add.u32 peer, peer, 1;
    setp.lt.u32 more, peer, count;
    @more bra spin;
    ret;
}
"""
