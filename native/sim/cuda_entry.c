/* Finding functions and error names, which works before cuInit. */
#include "cuda_sim.h"

#include <string.h>

_Thread_local int per_thread_default_stream;

#define CALL(base, suffix, since, parameters)
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    CUresult base##suffix##_ptsz parameters                                                                            \
    {                                                                                                                  \
        per_thread_default_stream = 1;                                                                                 \
        CUresult result = base##suffix arguments;                                                                      \
        per_thread_default_stream = 0;                                                                                 \
        return result;                                                                                                 \
    }
#include "cuda_calls.h"

static const struct entry {
    const char *base;
    int since, per_thread;
    void *function;
} entries[] = {
#define CALL(base, suffix, since, parameters) {#base, since, 0, (void *)base##suffix},
#define STREAM_CALL(base, suffix, since, ptsz_since, parameters, arguments)                                            \
    {#base, since, 0, (void *)base##suffix}, {#base, ptsz_since, 1, (void *)base##suffix##_ptsz},
#include "cuda_calls.h"
};

CUresult cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    REQUIRE(name && out && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, CUDA_ERROR_INVALID_VALUE);
    *out = NULL;
    REQUIRE(version <= DRIVER_VERSION, CUDA_ERROR_INVALID_VALUE);
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    /* The table lists a function's versions oldest first, and each per-thread twin after its plain form. */
    for (const struct entry *entry = entries; entry < entries + COUNT(entries); entry++) {
        if (strcmp(entry->base, name) || (entry->per_thread && flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM))
            continue;
        if (entry->since <= version)
            *out = entry->function;
        found = *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, out, version, flags, NULL));
    return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version, CUDA_ERROR_INVALID_VALUE);
    *version = DRIVER_VERSION;
    return CUDA_SUCCESS;
}

static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
#define ERROR(name, text) {CUDA_##name, "CUDA_" #name, text}
    ERROR(SUCCESS, "no error"),
    ERROR(ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(ERROR_NOT_INITIALIZED, "not initialized"),
    ERROR(ERROR_NO_DEVICE, "no device"),
    ERROR(ERROR_DEVICE_UNAVAILABLE, "CUDA-capable device(s) is/are busy or unavailable"),
    ERROR(ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR(ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
    ERROR(ERROR_INVALID_PTX, "the simulator loads only PTX text and cubins"),
    ERROR(ERROR_UNSUPPORTED_LIMIT, "the simulator has no such limit"),
    ERROR(ERROR_FILE_NOT_FOUND, "file not found"),
    ERROR(ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR(ERROR_ILLEGAL_STATE, "illegal state"),
    ERROR(ERROR_NOT_FOUND, "not found"),
    ERROR(ERROR_NOT_READY, "not ready"),
    ERROR(ERROR_PEER_ACCESS_UNSUPPORTED, "these devices can't reach each other"),
    ERROR(ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already on"),
    ERROR(ERROR_PEER_ACCESS_NOT_ENABLED, "peer access is not on"),
    ERROR(ERROR_NOT_PERMITTED, "not permitted"),
    ERROR(ERROR_NOT_SUPPORTED, "not supported"),
    ERROR(ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during stream capture"),
    ERROR(ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error broke the capture"),
    ERROR(ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait on a capturing one"),
    ERROR(ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(ERROR_UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult code, const char **text, int by_name)
{
    REQUIRE(text, CUDA_ERROR_INVALID_VALUE);
    *text = NULL;
    for (const struct error *error = errors; error < errors + COUNT(errors); error++)
        if (error->code == code)
            *text = by_name ? error->name : error->text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **text)
{
    return describe(error, text, 1);
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return describe(error, text, 0);
}
