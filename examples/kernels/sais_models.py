"""Two models whose normalising constants are known."""

import math

import numpy as np

from aliquot.kernels.sais import Model, sais


def gaussian_path(dimension, dtype=np.float64):
    """From a standard normal to one with mean 1 and variance 4, so that log Z is D ln 2."""

    def sample(rng, x, data):
        for d in range(dimension):
            x[d] = rng.normal(dtype)

    def log_path(x, beta, data):
        squares = 0.0
        for d in range(dimension):
            squares += (x[d] - beta) ** 2
        return -squares / (2 * (1 + beta) ** 2)

    return Model(dimension, sample, log_path=log_path, dtype=dtype)


def sample_square(rng, x, data):
    x[0], x[1] = rng.uniform(), rng.uniform()


def log_square(x, data):
    return 0.0 if 0 < x[0] < 1 and 0 < x[1] < 1 else -math.inf


def log_binomial(x, data):
    n, k, log_choose = data
    return log_choose + k * math.log(x[0] * x[1]) + (n - k) * math.log1p(-x[0] * x[1])


def unidentifiable(n, k):
    """k successes in n trials whose chance is p q, with p and q uniform. Only the product can be learned."""
    log_choose = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return Model(2, sample_square, log_square, log_binomial, data=(float(n), float(k), log_choose))


# A model that is made on import is compiled by `aliquot kernels build`, for any data of the same types.
GAUSSIAN = gaussian_path(dimension=4)
COINS = unidentifiable(n=100, k=50)

if __name__ == "__main__":
    print(sais(GAUSSIAN), f"Exactly: log Z {4 * math.log(2):.4f}, barrier {math.sqrt(12) * math.log(2):.4f}", sep="\n")
    print(sais(COINS), f"Exactly: log Z {math.log(sum(1 / i for i in range(51, 102)) / 101):.4f}", sep="\n")
