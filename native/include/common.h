#ifndef COMMON_H
#define COMMON_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define MIB (UINT64_C(1) << 20)
#define US UINT64_C(1000)
#define MS UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t now_ns(void)
{
    return clock_ns(CLOCK_MONOTONIC);
}

/* A signal may end it early. */
static inline void sleep_ns(uint64_t ns)
{
    nanosleep(&(struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)}, NULL);
}

static inline uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t most(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* a - b, or 0 if b is the larger. */
static inline uint64_t minus(uint64_t a, uint64_t b)
{
    return a - least(a, b);
}

static inline double clamp(double value, double lowest, double highest)
{
    if (value < lowest)
        return lowest;
    if (value > highest)
        return highest;
    return value;
}

/* A number that looks random, and is the same on every machine for the same seed. */
static inline uint64_t scramble(uint64_t seed)
{
    for (int round = 0; round < 3; round++) {
        seed = seed * UINT64_C(6364136223846793005) + 1;
        seed ^= seed >> 32;
    }
    return seed;
}

/* Sizes saturate far above any device's and far below overflow, so that an absurd request stays absurd. */
#define HUGE_BYTES (UINT64_C(1) << 56)

static inline uint64_t round_up(uint64_t bytes, uint64_t unit)
{
    return (least(bytes, HUGE_BYTES) + unit - 1) / unit * unit;
}

static inline uint64_t times(uint64_t a, uint64_t b)
{
    return b && a > HUGE_BYTES / b ? HUGE_BYTES : a * b;
}

#endif
