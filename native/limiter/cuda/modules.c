/* Loading code takes memory, and the driver doesn't say how much. overhead.c measures it afterwards. */
#include "cuda_limiter.h"

void expect_overhead_anywhere(uint64_t stack_bytes)
{
    for (unsigned at = 0; at < grant()->count; at++)
        expect_overhead(&grant()->slices[at], stack_bytes);
}

bool overhead_fits(void)
{
    const struct slice *slice = limiting() ? current_slice() : NULL;
    if (!slice)
        return true;
    uint64_t grown_bytes = settle_overhead(slice);
    if (!grown_bytes || attempt_or_wish(slice, 0, try_charge))
        return true;
    note_refused_overhead(slice, grown_bytes);
    return false;
}

/* A module that doesn't fit is unloaded again. */
static CUresult loaded(CUresult result, const CUmodule *module)
{
    if (result != CUDA_SUCCESS || overhead_fits())
        return result;
    cuModuleUnload(*module);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleLoad(CUmodule *out, const char *path)
{
    limiting();
    return loaded(DRIVER(cuModuleLoad, out, path), out);
}

CUresult cuModuleLoadData(CUmodule *out, const void *image)
{
    limiting();
    return loaded(DRIVER(cuModuleLoadData, out, image), out);
}

CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options, void **values)
{
    limiting();
    return loaded(DRIVER(cuModuleLoadDataEx, out, image, count, options, values), out);
}

CUresult cuModuleLoadFatBinary(CUmodule *out, const void *image)
{
    limiting();
    return loaded(DRIVER(cuModuleLoadFatBinary, out, image), out);
}

CUresult cuModuleUnload(CUmodule module)
{
    const struct slice *slice = limiting() ? current_slice() : NULL;
    CUresult result = DRIVER(cuModuleUnload, module);
    if (slice)
        settle_overhead(slice);
    return result;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    limiting();
    CUresult result = DRIVER(cuLibraryUnload, library);
    expect_overhead_anywhere(0);
    return result;
}

/* A framework makes these calls by the thousand, and they load lazily or not at all. So the next allocation or
 * synchronisation does the measuring, which is then after the kernel's first launch too. */
static CUresult may_load(CUresult result, const CUfunction *function)
{
    if (result != CUDA_SUCCESS || !limiting())
        return result;
    int stack_bytes = 0;
    if (function)
        DRIVER(cuFuncGetAttribute, &stack_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, *function);
    expect_overhead_anywhere((uint64_t)stack_bytes);
    return result;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name)
{
    limiting();
    return may_load(DRIVER(cuModuleGetFunction, out, module, name), out);
}

CUresult cuKernelGetFunction(CUfunction *out, CUkernel kernel)
{
    limiting();
    return may_load(DRIVER(cuKernelGetFunction, out, kernel), out);
}

CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name)
{
    limiting();
    return may_load(DRIVER(cuLibraryGetKernel, out, library, name), NULL);
}

CUresult cuLibraryGetModule(CUmodule *out, CUlibrary library)
{
    limiting();
    return may_load(DRIVER(cuLibraryGetModule, out, library), NULL);
}

CUresult cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values,
                           unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    limiting();
    return may_load(DRIVER(cuLibraryLoadData, out, image, jit_options, jit_values, jit_count, options, values, count),
                    NULL);
}

CUresult cuLibraryLoadFromFile(CUlibrary *out, const char *path, CUjit_option *jit_options, void **jit_values,
                               unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    limiting();
    return may_load(
        DRIVER(cuLibraryLoadFromFile, out, path, jit_options, jit_values, jit_count, options, values, count), NULL);
}
