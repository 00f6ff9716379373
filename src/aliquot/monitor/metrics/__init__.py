"""Turns a sample into Prometheus's text format."""

from aliquot.monitor.metrics.ascend import write_npus
from aliquot.monitor.metrics.hami import write_hami
from aliquot.monitor.metrics.nvidia import wanted_for, write_gpus, write_xid_totals
from aliquot.monitor.metrics.own import write_slices, write_sources
from aliquot.monitor.metrics.text import Exposition, Naming
from aliquot.monitor.sample import Sample

__all__ = ["Naming", "render", "wanted_for"]


def render(sample: Sample, naming: Naming) -> bytes:
    out = Exposition()
    if sample.counters:
        write_gpus(out, sample, naming)
        write_npus(out, sample, naming)
    write_slices(out, sample, naming)
    write_xid_totals(out, sample, naming)
    write_sources(out, sample, naming)
    if naming.hami:
        write_hami(out, sample, naming)
    return out.encode()
