/* What a kernel's PTX says about the units that it keeps busy. Each instruction counts once, whatever loops it is in.
 */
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
    while ((ptx = strstr(ptx, ".entry"))) {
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
        int near = strstr(opcode, ".shared") || strstr(opcode, ".param") || strstr(opcode, ".const") ||
                   strstr(opcode, ".local");
        return strstr(opcode, ".global") || !(near || IS(opcode, "cp.")) ? SIM_DRAM : SIM_BUSY;
    }
    if (!IS(opcode, "add.", "sub.", "mul.", "fma.", "mad.", "div."))
        return SIM_BUSY;
    return strstr(opcode, ".f64")   ? SIM_FP64
           : strstr(opcode, ".f32") ? SIM_FP32
           : strstr(opcode, "f16")  ? SIM_FP16
                                    : SIM_BUSY;
}

/* The next token: a word, or one of the marks that end statements and labels or open and close blocks. */
static const char *next_token(const char *text, size_t *length)
{
    for (;;) {
        text += strspn(text, SPACE);
        if (!IS(text, "//", "/*"))
            break;
        const char *end = strstr(text + 2, text[1] == '/' ? "\n" : "*/");
        text = !end ? "" : end + (text[1] == '/' ? 1 : 2);
    }
    *length = most(*text != 0, strcspn(text, SPACE ";{}/"));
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
    for (const char *token = entry; *(token = next_token(token, &length)); token += length) {
        if (*token == '{' || *token == '}') {
            if ((depth += *token == '{' ? 1 : -1) <= 0)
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
            instructions += *token != '.';
            in_statement = 1;
        }
    }
    double slowest = instructions ? instructions : 1;
    for (unsigned unit = 0; unit < SIM_COUNTERS; unit++)
        slowest = units[unit] > slowest ? units[unit] : slowest;
    for (unsigned unit = 0; unit < SIM_COUNTERS; unit++)
        units[unit] *= PEAK / slowest;
}
