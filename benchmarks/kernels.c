/* The loops that Aliquot's kernels are measured against: OpenMP as C, and one thread for each item as CUDA. */
#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define INLINE static __device__ __forceinline__
#define EACH(i, count, axis)                                                                                           \
    long i = (long)blockIdx.axis * blockDim.axis + threadIdx.axis;                                                     \
    if (i < (count))
#define PARALLEL
#define restrict __restrict__
#else
#include <math.h>
#define KERNEL void
#define INLINE static inline
#define EACH(i, count, axis) for (long i = 0; i < (count); i++)
#define PARALLEL _Pragma("omp parallel for")
#endif

typedef unsigned long u64;
enum { DIMENSION = 4 };

KERNEL saxpy(float *restrict y, float a, const float *restrict x, long n)
{
    PARALLEL
    EACH (i, n, x)
        y[i] += a * x[i];
}

KERNEL smooth(float *restrict out, const float *restrict grid, long n)
{
    PARALLEL
    EACH (i, n - 2, y) {
        EACH (j, n - 2, x) {
            const float *at = grid + (i + 1) * n + j + 1;
            out[(i + 1) * n + j + 1] = 0.5f * *at + 0.125f * (at[-n] + at[n] + at[-1] + at[1]);
        }
    }
}

struct stream {
    u64 start, step, count;
};

INLINE u64 mix(u64 z)
{
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

INLINE double uniform(struct stream *rng)
{
    return ((double)(long)(mix(rng->start + ++rng->count * rng->step) >> 12) + 0.5) * 0x1p-52;
}

INLINE double normal(struct stream *rng)
{
    double radius = sqrt(-2 * log(uniform(rng)));
    return radius * cos(6.283185307179586 * uniform(rng));
}

INLINE double log_path(const double *x, double beta)
{
    double squares = 0;
    for (int d = 0; d < DIMENSION; d++)
        squares += (x[d] - beta) * (x[d] - beta);
    return -squares / (2 * (1 + beta) * (1 + beta));
}

KERNEL anneal(double *restrict particles, double *restrict weights, const double *restrict betas, long steps, u64 seed,
              long n)
{
    PARALLEL
    EACH (i, n, x) {
        const u64 golden = 0x9E3779B97F4A7C15;
        const double sizes[] = {0.1, 1, 10};
        struct stream rng = {mix(mix(seed + golden) + (u64)i * golden), 0, 0};
        rng.step = mix(rng.start + golden) | 1;
        int changes = 0;
        for (u64 bits = rng.step ^ rng.step >> 1; bits; bits &= bits - 1)
            changes++;
        rng.step ^= changes < 24 ? 0xAAAAAAAAAAAAAAAA : 0;
        double x[DIMENSION], proposal[DIMENSION], weight = weights[i];
        for (int d = 0; d < DIMENSION; d++)
            x[d] = particles[d * n + i];
        double density = log_path(x, betas[0]);
        for (long step = 1; step <= steps; step++) {
            double before = density;
            density = log_path(x, betas[step]);
            weights[step * n + i] = weight += density - before;
            rng.count = (u64)step << 32;
            for (int size = 0; size < 3; size++) {
                for (int d = 0; d < DIMENSION; d++)
                    proposal[d] = x[d] + sizes[size] * normal(&rng);
                double proposed = log_path(proposal, betas[step]);
                if (log(uniform(&rng)) < proposed - density) {
                    density = proposed;
                    for (int d = 0; d < DIMENSION; d++)
                        x[d] = proposal[d];
                }
            }
        }
        for (int d = 0; d < DIMENSION; d++)
            particles[d * n + i] = x[d];
    }
}
