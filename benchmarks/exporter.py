"""The exporter's scrape time, CPU and memory with 8 simulated GPUs and 80 slices, beside nvitop-exporter.

python -m benchmarks.exporter [--peer PATH] [--cycles N]. Exits 1 if a target is missed.
"""

import argparse
import http.client
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

from benchmarks.harness import Bench
from benchmarks.overhead import interleaved, seconds

ALIQUOT = [sys.executable, "-m", "aliquot"]
SLICES = 80


def isolate():
    """nvitop-exporter opens a socket toward a private address as it starts, so give it a network of loopback alone."""
    if "ALIQUOT_BENCH_ISOLATED" not in os.environ:
        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        unshare += ["--map-root-user"] if os.getuid() else []
        inner = [*ALIQUOT, "sim", "--devices", "8xH100-80GB", "--", *sys.orig_argv]
        command = [*unshare, "sh", "-c", 'ip link set lo up && "$@"', "sh", *inner]
        os.execvpe("unshare", command, os.environ | {"ALIQUOT_BENCH_ISOLATED": "1"})
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network has more than loopback.")


class Server:
    def __init__(self, port, *command):
        self.port = port
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def scrape(self, encoding="identity"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET", "/metrics", headers={"Accept-Encoding": encoding})
        return connection.getresponse().read()

    def wait_for(self, pattern):
        """A server that reports less would win unfairly."""
        for _ in range(600):
            try:
                if len(re.findall(pattern, self.scrape())) == SLICES:
                    return self
            except OSError:
                pass
            time.sleep(0.5)
        sys.exit(f"{self.process.args} never reported {SLICES} slices.")

    def cpu_s(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def mib(self, key="VmRSS"):
        return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


def ours(port, interval_ms):
    server = Server(port, *ALIQUOT, "exporter", "-a", f"127.0.0.1:{port}", "-c", str(interval_ms))
    return server.wait_for(rb"\naliquot_slice_memory_used_bytes\S.* [1-9]")


def compare(peer):
    servers = {"aliquot": ours(9400, 1000)}
    if peer:
        command = (peer, "--bind-address", "127.0.0.1", "--port", "9401", "--interval", "1", "--hostname", "bench")
        servers["peer"] = Server(9401, *command).wait_for(rb"\nprocess_gpu_memory_MiB\S")
    before, began = {name: server.cpu_s() for name, server in servers.items()}, time.monotonic()
    for _ in range(4):
        time.sleep(15)
        for server in servers.values():
            server.scrape("gzip")
    elapsed_s = time.monotonic() - began
    cpu = {name: 100 * (server.cpu_s() - before[name]) / elapsed_s for name, server in servers.items()}

    def first_scrape_ms(server):
        time.sleep(1.1 / len(servers))  # Each is of a new sample, so that nothing compressed earlier is served.
        return 1000 * seconds(lambda: server.scrape("gzip"))

    scrapes = {name: lambda server=server: first_scrape_ms(server) for name, server in servers.items()}
    rows = {
        "scrape, ms": interleaved(scrapes, 21, statistics.median),
        "CPU, % of a core": cpu,
        "resident, MiB": {name: server.mib() for name, server in servers.items()},
        "series": {name: len(re.findall(rb"\n[^#]", server.scrape())) for name, server in servers.items()},
    }
    headings = list(servers)
    if peer:
        headings.append("ratio")
    print(f"{'':20}" + "".join(f"{heading:>10}" for heading in headings))
    for label, row in rows.items():
        ratio = f"{row['aliquot'] / row['peer']:10.3f}" if peer else ""
        print(f"{label:20}" + "".join(f"{value:10.1f}" for value in row.values()) + ratio, flush=True)
    for server in servers.values():
        server.process.terminate()
    return not peer or (
        3 * rows["scrape, ms"]["aliquot"] <= rows["scrape, ms"]["peer"] and 2 * cpu["aliquot"] <= cpu["peer"]
    )


def endure(cycles, replace_a_job):
    server, sizes, replaced = ours(9402, 1), {}, 0
    while len(sizes) < 10:
        replace_a_job()
        replaced += 1
        taken = int(re.search(rb"\naliquot_samples_total\S* (\d+)", server.scrape())[1])
        if taken >= (len(sizes) + 1) * cycles / 10:
            sizes[taken] = server.mib()
    first, *_, last = sizes.values()
    print(f"\nMiB resident at each tenth of {taken} samples, while {replaced} jobs were replaced:")
    print(*(f"{size:.1f}" for size in sizes.values()), f"(peak {server.mib('VmHWM'):.1f}; at most 60, and flat)")
    return server.mib("VmHWM") <= 60 and last <= first + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="the nvitop-exporter command, by path")
    parser.add_argument("--cycles", type=int, default=10_000)
    options = parser.parse_args()
    isolate()
    bench = Bench()
    environment = {name: value for name, value in bench.job().items() if name != "CUDA_VISIBLE_DEVICES"}

    def start_job():
        command = [*ALIQUOT, "run", "--memory", "8000", "--cores", "10", "--", bench.program, "idle"]
        return subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)

    def replace_a_job():
        jobs[0].terminate()
        jobs.popleft().wait()
        jobs.append(start_job())
        time.sleep(2)  # Any sooner, and starting jobs would take both cores of a small machine.

    jobs = deque(start_job() for _ in range(SLICES))
    met = [compare(options.peer), endure(options.cycles, replace_a_job)]
    sys.exit(not all(met))  # The namespace's end takes every process with it.


if __name__ == "__main__":
    main()
