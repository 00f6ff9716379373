"""How many Ascend jobs of arbitrary sizes a fleet holds with soft slices, and how many with templates.

The same pods are read as the webhook reads them, with and without the annotation for soft slices, and placed by the
scheduler's own placer. Nothing here depends on the machine's speed.
"""

import argparse
import heapq
import math
import random
from statistics import fmean

from aliquot.config.config import Config
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import POLICIES
from aliquot.podspec.pod import Container, Metadata, Pod, PodSpec, ResourceLists
from aliquot.podspec.pod_requests import PodReader
from aliquot.vendors.ascend.kinds import chips_in, in_soft_mode, offer_npu

CONFIG = Config()
READER = PodReader(CONFIG)
NODES = 12
CHIPS = 8 * NODES
LOAD = 1.3
LIFETIMES = 6  # how long a run lasts, in mean lifetimes of a job. The first two only fill the fleet.


def uniform(chance, chip):
    return chance.uniform(1 / 64, 1), 0


def mostly_small(chance, chip):
    return min(1, max(1 / 64, chance.lognormvariate(math.log(1 / 8), 1))), 0


def with_caps(chance, chip):
    return chance.uniform(1 / 64, 1 / 2), chance.randint(5, 50)


def template_sized(chance, chip):
    return chance.choice(chip.templates).memory_mib / chip.allocatable_mib, 0


# Each draws a job's share of a chip's memory, and its percentage of the compute.
MIXES = {
    "Uniform, from 1/64 of a chip to all": uniform,
    "Log-normal, with a median of 1/8": mostly_small,
    "Up to half, with caps of 5 to 50% drawn apart": with_caps,
    "Exactly the templates' sizes": template_sized,
}


def arrivals(mix, chip, seed):
    """Return each job's start, end, MiB and percent. They ask for LOAD times the fleet's memory."""
    chance, now, jobs = random.Random(seed), 0, []
    rate = LOAD * CHIPS / fmean(mix(chance, chip)[0] for _ in range(5000))
    while now < LIFETIMES:
        now += chance.expovariate(rate)
        share, cores = mix(chance, chip)
        jobs.append((now, now + chance.expovariate(1), round(share * chip.allocatable_mib), cores))
    return jobs


def fleet_of(chip, mode):
    fleet = Fleet(CONFIG)
    for number in range(NODES):
        devices = [offer_npu(CONFIG.offer, f"{number}/{index}", chip.word, index, chip) for index in range(8)]
        if mode == "soft":
            devices = [in_soft_mode(device, CONFIG.offer) for device in devices]
        fleet.set_node(Node(f"node-{number}", tuple(devices)))
    return fleet


def job_request(chip, memory_mib, cores, mode):
    names = CONFIG.kinds[chip.word].resources
    limits = {names.count: 1, names.memory: memory_mib, names.cores: cores}
    spec = PodSpec(containers=(Container("main", resources=ResourceLists(limits=limits)),))
    annotations = CONFIG.vendor_of(chip.word).mode_annotations(mode)
    return READER.read(Pod(spec, Metadata(annotations=annotations))).job_request


def held(jobs, chip, mode):
    """Return the mean number of running jobs, and the percentage of the fleet's memory that they asked for.

    A job that finds no room is turned away.
    """
    fleet = fleet_of(chip, mode)
    placer = Placer(fleet, POLICIES["least-waste"])
    running, counts, asked = [], [], []
    for number, (start, end, memory_mib, cores) in enumerate(jobs):
        while running and running[0][0] <= start:
            fleet.release(heapq.heappop(running)[1])
        if start > 2:
            counts.append(len(running))
            asked.append(sum(mib for *_, mib in running))
        request = job_request(chip, memory_mib, cores, mode)
        placer.learn(str(number), request)
        if allocation := placer.place(request):
            fleet.hold(str(number), allocation)
            heapq.heappush(running, (end, str(number), memory_mib))
    return fmean(counts), 100 * fmean(asked) / (CHIPS * chip.allocatable_mib)


def row(word, name, seeds):
    chip = chips_in(CONFIG.kinds)[word]
    runs = [arrivals(MIXES[name], chip, seed) for seed in range(seeds)]
    templates, soft = ([held(jobs, chip, mode) for jobs in runs] for mode in ("template", "soft"))
    ratios = [after[0] / before[0] for before, after in zip(templates, soft, strict=True)]
    cells = [word.removeprefix("Ascend"), name]
    cells += [f"{fmean(count for count, _ in each):.0f}" for each in (templates, soft)]
    cells.append(f"{fmean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    cells.append(", ".join(f"{fmean(percent for _, percent in each):.0f}%" for each in (templates, soft)))
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print("| Chip | Jobs' memory | Held by templates | By soft slices | Ratio | Memory asked for |")
    print("|---|---|---|---|---|---|")
    for word in ("Ascend910B3", "Ascend310P"):
        for name in MIXES:
            print(row(word, name, seeds), flush=True)


if __name__ == "__main__":
    main()
