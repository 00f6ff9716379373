/* The other ways to load code. A library belongs to no context, and becomes a module in each one that uses it. */
#include "cuda_sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CUresult cuModuleLoadFatBinary(CUmodule *out, const void *image)
{
    return cuModuleLoadData(out, image);
}

/* With a NUL after it. The caller frees it. */
static char *read_file(const char *path)
{
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!file)
        return NULL;
    long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *image = size >= 0 ? calloc((size_t)size + 1, 1) : NULL;
    rewind(file);
    if (image && fread(image, 1, (size_t)size, file) != (size_t)size) {
        free(image);
        image = NULL;
    }
    fclose(file);
    return image;
}

CUresult cuModuleLoad(CUmodule *out, const char *path)
{
    char *image = read_file(path);
    REQUIRE(image, CUDA_ERROR_FILE_NOT_FOUND);
    CUresult result = cuModuleLoadData(out, image);
    free(image);
    return result;
}

CUresult cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *jit_options, void **jit_values,
                           unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    LOCKED;
    REQUIRE(out && image, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!jit_count || (jit_options && jit_values), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!count || (options && values), CUDA_ERROR_INVALID_VALUE);
    char *text;
    if (is_cubin(image)) {
        struct object *context = current_context();
        const struct device *device = context ? context->device : device_at(0);
        TRY(cubin_entries(image, device->gpu, &text));
    } else {
        REQUIRE(strstr(image, ".entry") || strstr(image, ".version"), CUDA_ERROR_INVALID_PTX);
        text = strdup(image);
    }
    struct object *library = new_object(LIBRARY, NULL, NULL);
    library->owned = text;
    *out = (CUlibrary)library;
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadFromFile(CUlibrary *out, const char *path, CUjit_option *jit_options, void **jit_values,
                               unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    char *image = read_file(path);
    REQUIRE(image, CUDA_ERROR_FILE_NOT_FOUND);
    CUresult result = cuLibraryLoadData(out, image, jit_options, jit_values, jit_count, options, values, count);
    free(image);
    return result;
}

CUresult cuLibraryGetModule(CUmodule *out, CUlibrary handle)
{
    LOCKED;
    WITH_CONTEXT(context);
    WITH(library, handle, LIBRARY);
    REQUIRE(out, CUDA_ERROR_INVALID_VALUE);
    struct object *module = all_objects;
    while (module && !(module->kind == MODULE && module->module.library == library && module->context == context))
        module = module->next;
    if (!module) {
        module = new_object(MODULE, context, context->device);
        module->owned = strdup(library->owned);
        module->module.library = library;
        TRY(load_module(module));
    }
    *out = (CUmodule)module;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary handle, const char *name)
{
    LOCKED;
    WITH(library, handle, LIBRARY);
    REQUIRE(out && name, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(find_entry(library->owned, name), CUDA_ERROR_NOT_FOUND);
    struct object *kernel = new_object(LIBRARY_KERNEL, NULL, NULL);
    kernel->owned = strdup(name);
    kernel->module.library = library;
    *out = (CUkernel)kernel;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *out, CUkernel handle)
{
    TRY(readiness());
    WITH(kernel, handle, LIBRARY_KERNEL);
    CUmodule module;
    TRY(cuLibraryGetModule(&module, (CUlibrary)kernel->module.library));
    return cuModuleGetFunction(out, module, kernel->owned);
}

CUresult cuLibraryUnload(CUlibrary handle)
{
    LOCKED;
    WITH(library, handle, LIBRARY);
    for (struct object *object = all_objects; object; object = object->next)
        if ((object->kind == MODULE || object->kind == LIBRARY_KERNEL) && object->module.library == library)
            end_object(object);
    end_object(library);
    return CUDA_SUCCESS;
}
