/* Memory that the driver takes for a program without being asked: stacks, the device heap, the printf buffer, and code.
 * A new context has room for the default limits and for less than a page of each module. */
#include "cuda_sim.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LIMITS = CU_LIMIT_MALLOC_HEAP_SIZE + 1, THREADS_PER_SM = 2048 };
#define MAX_STACK_BYTES (MIB / 2)

static const uint64_t defaults[LIMITS] = {
    [CU_LIMIT_STACK_SIZE] = 1024, [CU_LIMIT_PRINTF_FIFO_SIZE] = MIB, [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 * MIB};

/* What a context owns. */
struct limits {
    uint64_t values[LIMITS], taken_bytes[LIMITS];
    int in_use[LIMITS]; /* The heap and the printf buffer are made for the first kernel that needs them. */
};

/* What a function owns. */
struct needs {
    uint64_t module_serial, stack_bytes;
    const char *entry;
    int allocates, prints;
};

void reset_limits(struct object *context)
{
    free(context->owned);
    struct limits *limits = calloc(1, sizeof *limits);
    if (!limits)
        abort();
    context->owned = limits;
    memcpy(limits->values, defaults, sizeof defaults);
}

static CUresult resize(struct object *context, CUlimit limit, uint64_t value)
{
    struct limits *limits = context->owned;
    uint64_t bytes = minus(value, defaults[limit]);
    uint64_t taken = limits->taken_bytes[limit];
    if (limit == CU_LIMIT_STACK_SIZE)
        bytes = times(bytes, (uint64_t)context->device->gpu->multiprocessors * THREADS_PER_SM);
    bytes = round_up(bytes, PAGE_BYTES);
    if (bytes > taken) {
        TRY(take_memory(context, bytes - taken));
    } else {
        engine_return_memory(&context->device->channel, taken - bytes);
        context->bytes -= taken - bytes;
    }
    limits->taken_bytes[limit] = bytes;
    limits->values[limit] = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE((unsigned)limit < LIMITS, CUDA_ERROR_UNSUPPORTED_LIMIT);
    struct limits *limits = context->owned;
    if (limit == CU_LIMIT_STACK_SIZE) {
        REQUIRE(value <= MAX_STACK_BYTES, CUDA_ERROR_INVALID_VALUE);
        return resize(context, limit, round_up(value, 16));
    }
    REQUIRE(!limits->in_use[limit], CUDA_ERROR_INVALID_VALUE);
    limits->values[limit] = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit)
{
    LOCKED;
    WITH_CONTEXT(context);
    REQUIRE(value, CUDA_ERROR_INVALID_VALUE);
    REQUIRE((unsigned)limit < LIMITS, CUDA_ERROR_UNSUPPORTED_LIMIT);
    *value = ((struct limits *)context->owned)->values[limit];
    return CUDA_SUCCESS;
}

static CUresult start_using(struct object *context, CUlimit limit)
{
    struct limits *limits = context->owned;
    TRY(resize(context, limit, limits->values[limit]));
    limits->in_use[limit] = 1;
    return CUDA_SUCCESS;
}

CUresult prepare_launch(const struct object *function)
{
    const struct needs *needs = function->owned;
    const struct limits *limits = function->context->owned;
    if (needs->stack_bytes > limits->values[CU_LIMIT_STACK_SIZE])
        TRY(resize(function->context, CU_LIMIT_STACK_SIZE, needs->stack_bytes));
    if (needs->allocates)
        TRY(start_using(function->context, CU_LIMIT_MALLOC_HEAP_SIZE));
    if (needs->prints)
        TRY(start_using(function->context, CU_LIMIT_PRINTF_FIFO_SIZE));
    return CUDA_SUCCESS;
}

/* The arrays in a state space, which compilers declare as bytes: ".local .align 8 .b8 depot[4096];". */
static uint64_t declared_bytes(const char *ptx, size_t length, const char *space)
{
    uint64_t total = 0;
    const char *end = ptx + length;
    const char *at = memmem(ptx, length, space, strlen(space));
    while (at) {
        const char *bracket = at + strcspn(at, "[;,)");
        int is_directive = at == ptx || !isalnum((unsigned char)at[-1]);
        if (is_directive && *bracket == '[')
            total += least(strtoull(bracket + 1, NULL, 10), HUGE_BYTES);
        at++;
        at = memmem(at, (size_t)(end - at), space, strlen(space));
    }
    return total;
}

static int loads_eagerly(void)
{
    const char *mode = getenv("CUDA_MODULE_LOADING");
    return mode && !strcmp(mode, "EAGER");
}

static CUresult grow_module(struct object *module, uint64_t bytes)
{
    uint64_t whole_pages = (module->module.loaded_bytes + bytes) / PAGE_BYTES * PAGE_BYTES;
    if (whole_pages > module->bytes)
        TRY(take_memory(module, whole_pages - module->bytes));
    module->module.loaded_bytes += bytes;
    return CUDA_SUCCESS;
}

/* Code is taken to be as long as its PTX. */
CUresult load_module(struct object *module)
{
    static uint64_t serials;
    size_t length = strlen(module->owned);
    module->module.serial = ++serials;
    uint64_t bytes = declared_bytes(module->owned, length, ".global ");
    if (loads_eagerly())
        bytes += length;
    CUresult result = grow_module(module, bytes);
    if (result != CUDA_SUCCESS)
        end_object(module);
    return result;
}

static int is_loaded(const struct object *module, const char *entry)
{
    for (const struct object *object = all_objects; object; object = object->next) {
        const struct needs *needs = object->kind == FUNCTION ? object->owned : NULL;
        if (needs && needs->module_serial == module->module.serial && needs->entry == entry)
            return 1;
    }
    return 0;
}

CUresult load_function(struct object *function, struct object *module, const char *entry)
{
    const char *next = strstr(entry, ".entry");
    size_t length = next ? (size_t)(next - entry) : strlen(entry);
    CUresult result = loads_eagerly() || is_loaded(module, entry) ? CUDA_SUCCESS : grow_module(module, length);
    if (result != CUDA_SUCCESS) {
        end_object(function);
        return result;
    }
    struct needs *needs = malloc(sizeof *needs);
    if (!needs)
        abort();
    function->owned = needs;
    *needs = (struct needs){
        .module_serial = module->module.serial,
        .entry = entry,
        .stack_bytes = declared_bytes(entry, length, ".local "),
        .allocates = memmem(entry, length, "malloc", strlen("malloc")) != NULL,
        .prints = memmem(entry, length, "vprintf", strlen("vprintf")) != NULL,
    };
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle)
{
    LOCKED;
    WITH(function, handle, FUNCTION);
    REQUIRE(value, CUDA_ERROR_INVALID_VALUE);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *value = 1024;
        break;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
        *value = (int)((struct needs *)function->owned)->stack_bytes;
        break;
    default:
        *value = 0;
    }
    return CUDA_SUCCESS;
}
