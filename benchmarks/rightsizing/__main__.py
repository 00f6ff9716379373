"""python -m benchmarks.rightsizing [--seeds N] [--no-moves] [--first-seed N] [--min-hours H]"""

import argparse
import sys
from collections import Counter, defaultdict

from aliquot.kube.objects.right_sizing import Store
from aliquot.kube.webhook.right_sizing import PublishedCuts
from aliquot.monitor.advice.rules import Rules
from aliquot.monitor.advice.sizing import size_up
from aliquot.podspec.right_sizing import Bounds
from aliquot.rightsize.decisions import decide
from aliquot.rightsize.evidence import breaks_in
from aliquot.rightsize.recommender import rules_within
from benchmarks.rightsizing.cluster import CONFIG, Cluster, Devices
from benchmarks.rightsizing.scrapes import Scrapes, Stay
from benchmarks.rightsizing.week import DAY, HOUR, KINDS, STEP_S, WEEK, generate

TARGET = 0.9
START = 1_767_225_600
WINDOW_S = 8 * 86400
RULES = Rules(CONFIG)
COUNT_EVERY = 3 * HOUR


def foreseen(workload):
    """Returns the size, by image, that the same rules give with all of the week's true use in hand."""
    stays = {}
    for life in workload.lives:
        stay = stays.setdefault(life.image, Stay(workload.name, "", (workload.memory_mib, workload.cores), START))
        for needed_mib in life.needed_mib:
            stay.add(max(stay.ended, START) + STEP_S, needed_mib, workload.busy_cores)
    rules = rules_within(Bounds(), RULES)._replace(least_hours=0)
    sizes = {}
    for image, stay in stays.items():
        suggested = size_up([stay.run()], rules).suggested
        sizes[image] = (suggested.memory_mib, suggested.cores) if suggested else stay.size
    return sizes


class Week:
    def __init__(self, seed, moves, least_hours):
        self.counts = []  # (step, devices as asked, foreseen and right-sized)
        self.totals = Counter()
        self.freed_mib = defaultdict(Counter)  # after the first day, by kind
        self._moves = moves
        self._rules = RULES._replace(least_hours=least_hours)
        self._now = START
        self._cuts = PublishedCuts(lambda: self._now)
        self._cluster = Cluster(self._cuts)
        self._scrapes = Scrapes(START)
        self._store = Store()
        self._running = {}  # (workload, life), by pod
        self._short = set()  # the pods that need more than they can have
        self._starts = defaultdict(list)
        self._foreseen = {}
        for workload in generate(seed):
            self._foreseen[workload.name] = foreseen(workload)
            for life in workload.lives:
                self._starts[life.first].append((workload, life))

    def run(self):
        for step in range(WEEK):
            self._come_and_go(step)
            if step % COUNT_EVERY == HOUR:
                self._count(step)
            self._now += STEP_S
            samples = [self._work(workload, life, step) for workload, life in self._running.values()]
            self._control(self._scrapes.add_step(self._now, samples, breaks_in(self._store)))
        return self

    def _come_and_go(self, step):
        for name, (_, life) in list(self._running.items()):
            if step == life.first + len(life.needed_mib):
                self._cluster.stop(name)
                del self._running[name]
        for workload, life in self._starts[step]:
            self._cluster.start(workload, life, self._now)
            self._running[life.name] = workload, life
            self.totals["pods"] += 1

    def _work(self, workload, life, step):
        """Returns what is scraped. A need that goes on being refused counts once."""
        name, cluster = life.name, self._cluster
        needed_mib = life.needed_mib[step - life.first]
        size = cluster.size(name)
        if needed_mib <= size[0] or cluster.wish(name, needed_mib):
            if needed_mib > size[0] and name not in self._short:
                self.totals["saved"] += 1
            self._short.discard(name)
        elif name not in self._short:
            self.totals["refused"] += 1
            self.freed_mib[workload.kind]["refused"] += 1
            self._short.add(name)
            cluster.crash(name, self._now)
        self.totals["steps short"] += name in self._short
        size = cluster.size(name)
        cluster.holds[name] = min(size[0], life.scraped_mib[step - life.first])
        return f"ml/{workload.name}/main", name, size, cluster.holds[name], workload.busy_cores

    def _control(self, evidence):
        views = list(self._cluster.views.values())
        decisions = decide(self._store, views, evidence, self._rules, WINDOW_S, self._now)
        self._store = decisions.store
        self._cuts.adopt(decisions.store)
        self.totals["undone"] += sum(1 for each in decisions.recommendations if each.signal)
        for patch in decisions.patches:
            before = self._cluster.size(patch.pod.name)
            self._cluster.apply(patch)
            if patch.request:
                self.totals["resizes" if self._cluster.size(patch.pod.name) != before else "no room"] += 1

    def _count(self, step):
        asked, known, actual = {}, {}, {}
        for name, (workload, life) in self._running.items():
            asked[name] = workload.memory_mib, workload.cores
            known[name] = self._foreseen[workload.name][life.image]
            # What a pod needs and is refused has not been freed. It gets that only by being created again.
            actual[name] = asked[name] if name in self._short else self._cluster.size(name)
            if step > DAY:
                freed = {"foreseen": asked[name][0] - known[name][0], "freed": asked[name][0] - actual[name][0]}
                self.freed_mib["whole GPUs" if workload.cores == 100 else workload.kind].update(freed)
        if self._moves:
            self._cluster.repack()
        self.counts.append((step, len(Devices(asked)), len(Devices(known)), len(Devices(actual))))


def share_freed(counts):
    return sum(asked - actual for _, asked, _, actual in counts) / sum(asked - known for _, asked, known, _ in counts)


def print_row(name, counts, totals):
    later = [count for count in counts if count[0] > DAY]
    means = " | ".join(f"{sum(column) / len(later):.1f}" for column in list(zip(*later, strict=True))[1:])
    figures = " | ".join(str(totals[key]) for key in ("pods", "resizes", "no room", "saved", "refused"))
    figures += f" | {totals['steps short'] / HOUR:.0f}"
    print(f"| {name} | {means} | {share_freed(later):.1%} | {share_freed(counts):.1%} | {figures} |", flush=True)
    return share_freed(later)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-moves", action="store_true", help="leave pods where they were placed")
    parser.add_argument("--min-hours", type=float, default=RULES.least_hours, help="as for aliquot rightsize")
    options = parser.parse_args()
    print("| Seed | GPUs as asked | Foreseen | Right-sized | Freed, days 2 to 7 | Whole week ", end="")
    print("| Pods | Resizes | Not made | Saved by an undo | Refused | Pod-hours short |\n" + "|---" * 12 + "|")
    weeks = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        weeks.append(Week(seed, moves=not options.no_moves, least_hours=options.min_hours).run())
        print_row(seed, weeks[-1].counts, weeks[-1].totals)
    all_counts = [count for week in weeks for count in week.counts]
    freed = print_row("All", all_counts, sum((week.totals for week in weeks), Counter()))
    print()
    for kind in (*KINDS, "whole GPUs"):
        total = Counter()
        for week in weeks:
            total.update(week.freed_mib[kind])
        if total["foreseen"]:
            print(f"{kind}: {total['freed'] / total['foreseen']:.0%} of the memory, and {total['refused']} refused")
    return int(freed < TARGET)


if __name__ == "__main__":
    sys.exit(main())
