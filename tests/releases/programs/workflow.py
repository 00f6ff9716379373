"""The workflow of every release's work folder. Its code is part of the tasks' hashes, so leave it as it is."""

from pathlib import Path

from aliquot.flow import combine_csvs, grid, shell, task, workflow
from aliquot.kernels.sais import Model, Round, sais

count = shell("count", 'wc -l < "$data" > lines.txt', outputs="lines.txt")


def sample_prior(rng, x, data):
    x[0] = rng.normal()


def log_prior(x, data):
    return -(x[0] ** 2) / 2


def log_likelihood(x, data):
    return -((data[0] - x[0]) ** 2) / 2


@task
def estimate(seed):
    model = Model(1, sample_prior, log_prior, log_likelihood, data=[0.5])
    return sais(model, particles=16, rounds=2, seed=seed, backend="cpu", progress=False)


@task
def double(round_):
    return 2 * round_.temperatures


@task(outputs="fit.csv")
def fit(lines, rate):
    Path("fit.csv").write_text(f"loss\n{int(lines.read_text()) * rate}\n")


@workflow
def main(data: Path):
    lines = count(data=data)
    merged = combine_csvs(fit(lines, **point) for point in grid(rate=[1, 2]))
    estimated = estimate(seed=1).result()
    return {
        "table": merged.file("fit.csv").result().read_text(),
        # An argument's hash holds the name of its class and of that class's module.
        "doubled": double(Round(21, 0.0, 0.0, 1.0, 0.0)),
        "log_z": estimated.log_z,
        "temperatures": [each.temperatures for each in estimated.rounds],
        "particles": len(estimated.samples),
    }
