/* What a kernel's PTX says about the units that it keeps busy. Each instruction counts once, even in a loop. */
#include "cuda_sim.h"

#include <stdio.h>
#include <string.h>

#define SPACE " \t\r\n"
#define PEAK 0.95 /* No real kernel keeps a unit busy on every cycle. */

/* How long an instruction holds its unit, in times that it takes to issue one. */
static const double costs[SIM_COUNTERS] = {
    [SIM_FP16] = 1, [SIM_FP32] = 1, [SIM_FP64] = 2, [SIM_TENSOR] = 16, [SIM_DRAM] = 64};

const char *find_entry(const char *ptx, const char *name)
{
    for (ptx = strstr(ptx, ".entry"); ptx; ptx = strstr(ptx, ".entry")) {
        ptx += strlen(".entry");
        ptx += strspn(ptx, SPACE);
        if (!strncmp(ptx, name, strlen(name)) && strcspn(ptx, SPACE "({") == strlen(name))
            return ptx;
    }
    return NULL;
}

static int starts_with_any(const char *opcode, const char *const *starts)
{
    for (; *starts; starts++)
        if (!strncmp(opcode, *starts, strlen(*starts)))
            return 1;
    return 0;
}
#define IS(opcode, ...) starts_with_any(opcode, (const char *const[]){__VA_ARGS__, NULL})

/* SIM_BUSY for one that no counter follows. */
static enum sim_counter unit_of(const char *opcode)
{
    if (IS(opcode, "mma.", "wmma.mma.", "wgmma.mma"))
        return SIM_TENSOR;
    if (IS(opcode, "ld.", "st.", "atom.", "red.", "cp.async.", "wmma.load.", "wmma.store.")) {
        if (strstr(opcode, ".global"))
            return SIM_DRAM;
        bool is_near = strstr(opcode, ".shared") || strstr(opcode, ".param") || strstr(opcode, ".const") ||
                       strstr(opcode, ".local");
        return is_near || IS(opcode, "cp.") ? SIM_BUSY : SIM_DRAM;
    }
    if (!IS(opcode, "add.", "sub.", "mul.", "fma.", "mad.", "div."))
        return SIM_BUSY;
    if (strstr(opcode, ".f64"))
        return SIM_FP64;
    if (strstr(opcode, ".f32"))
        return SIM_FP32;
    if (strstr(opcode, "f16"))
        return SIM_FP16;
    return SIM_BUSY;
}

/* The next token: a word, or one of the marks that end statements and labels or open and close blocks. */
static const char *next_token(const char *text, size_t *length)
{
    for (;;) {
        text += strspn(text, SPACE);
        if (!IS(text, "//", "/*"))
            break;
        const char *closing = text[1] == '/' ? "\n" : "*/";
        const char *end = strstr(text + 2, closing);
        text = end ? end + strlen(closing) : "";
    }
    *length = strcspn(text, SPACE ";{}/");
    if (*length == 0 && *text != '\0')
        *length = 1; /* one of the marks */
    return text;
}

/* The slowest unit, or the issuing of instructions, sets the pace. */
void weigh_kernel(const char *entry, double units[SIM_COUNTERS])
{
    double instructions = 0;
    int depth = 0;
    int in_statement = 0;
    memset(units, 0, SIM_COUNTERS * sizeof *units);
    size_t length;
    for (const char *token = next_token(entry, &length); *token; token = next_token(token + length, &length)) {
        if (*token == '{' || *token == '}') {
            depth += *token == '{' ? 1 : -1;
            if (depth <= 0)
                break;
        } else if (*token == ';') {
            in_statement = 0;
        } else if (depth && !in_statement && IS(token, ".loc ", ".loc\t")) {
            length = strcspn(token, "\n"); /* It has no semicolon. */
        } else if (depth && !in_statement && *token != '@' && token[length - 1] != ':') {
            char opcode[128];
            snprintf(opcode, sizeof opcode, "%.*s", (int)least(length, sizeof opcode), token);
            enum sim_counter unit = unit_of(opcode);
            units[unit] += costs[unit];
            if (*token != '.') /* A directive is no instruction. */
                instructions++;
            in_statement = 1;
        }
    }
    double slowest = instructions ? instructions : 1;
    for (unsigned unit = 0; unit < SIM_COUNTERS; unit++)
        if (units[unit] > slowest)
            slowest = units[unit];
    for (unsigned unit = 0; unit < SIM_COUNTERS; unit++)
        units[unit] *= PEAK / slowest;
}
