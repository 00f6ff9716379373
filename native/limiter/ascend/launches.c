/* Every way to start work on a chip's cores. */
#include "compute.h"
#include "gates.h"

#include <string.h>

static struct launch admit(rtStream_t stream, uintptr_t kernel)
{
    return before_launch(stream, (const void *)kernel);
}

/* The work starts now, and is over at `end_blocking_call`. */
static void begin_blocking_call(uintptr_t model)
{
    after_launch(admit(&blocking_calls, model), RT_ERROR_NONE);
}

/* A model that is executed on a stream of this kind has finished when the call returns. Offline models run so. */
static bool is_for_blocking_calls(rtStream_t stream)
{
    uint32_t flags = 0;
    return stream && RUNTIME(rtStreamGetFlags, stream, &flags) == RT_ERROR_NONE && flags & RT_STREAM_FORBIDDEN_DEFAULT;
}

struct started {
    struct launch launch;
    bool may_block;
};

/* The compiler works out what the name says. */
static inline struct started start(const char *name, rtStream_t stream, uintptr_t kernel)
{
    bool only_blocks = strstr(name, "rtModelExecute") && is_for_blocking_calls(stream);
    struct started started = {.may_block = only_blocks || strstr(name, "ExecuteSync")};
    if (!only_blocks)
        started.launch = admit(stream, kernel);
    if (started.may_block)
        begin_blocking_call(kernel);
    return started;
}

static inline rtError_t finish(struct started started, rtError_t result)
{
    after_launch(started.launch, result);
    if (started.may_block)
        end_blocking_call();
    return result;
}

/* A launch's first argument names its kernel, its binary or its model. */
#define FIRST(first, ...) (uintptr_t)first
#define CALL(name, parameters)
#define LAUNCH_CALL(name, parameters, arguments)                                                                       \
    HOOK(LAUNCHING, name, parameters, arguments)                                                                       \
    {                                                                                                                  \
        struct started started = start(#name, stream, FIRST arguments);                                                \
        return finish(started, ORIGINAL(name) arguments);                                                              \
    }

#include "acl_calls.h"
#include "ascend_calls.h"
#include "rare_launches.h"

#define EXECUTES_AND_WAITS(name)                                                                                       \
    HOOK(LAUNCHING, name, (rtModel_t model, int32_t timeout_ms), (model, timeout_ms))                                  \
    {                                                                                                                  \
        begin_blocking_call((uintptr_t)model);                                                                         \
        rtError_t result = ORIGINAL(name)(model, timeout_ms);                                                          \
        end_blocking_call();                                                                                           \
        return result;                                                                                                 \
    }

EXECUTES_AND_WAITS(rtsModelExecute)
EXECUTES_AND_WAITS(aclmdlRIExecute)

/* The compiler's kernel<<<blocks, cache, stream>>> becomes these two calls. */
static _Thread_local rtStream_t configured_stream;

HOOK(LAUNCHING, rtConfigureCall, (uint32_t blocks, rtSmDesc_t *cache, rtStream_t stream), (blocks, cache, stream))
{
    configured_stream = stream;
    return ORIGINAL(rtConfigureCall)(blocks, cache, stream);
}

HOOK(LAUNCHING, rtLaunch, (const void *stub), (stub))
{
    struct launch launch = admit(configured_stream, (uintptr_t)stub);
    return after_launch(launch, ORIGINAL(rtLaunch)(stub));
}
