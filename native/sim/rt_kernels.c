/* Registering kernels. A real binary is an ELF file. Of a simulated one only the names count, so it may be any bytes
 * among which they stand as in an ELF file's string table, each ended by a zero: "burn\0" will do. */
#include "rt_kernels.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EACH_NAME(name, binary)                                                                                        \
    for (const char *name = (binary)->owned; name < (char *)(binary)->owned + (binary)->owned_bytes;                   \
         name += strlen(name) + 1)

enum behaviour behaviour_of(const char *name)
{
    if (strncmp(name, "burn", strlen("burn")) == 0)
        return BURNS;
    return strncmp(name, "meet", strlen("meet")) == 0 ? MEETS : RETURNS;
}

/* Adds to what an object owns, and keeps a zero after it. */
static void append(struct object *object, const void *data, size_t bytes)
{
    char *owned = realloc(object->owned, object->owned_bytes + bytes + 1);
    if (!owned)
        abort();
    memcpy(owned + object->owned_bytes, data, bytes);
    object->owned = owned;
    object->owned_bytes += bytes;
    owned[object->owned_bytes] = '\0';
}

static rtError_t load(const void *image, uint64_t bytes, void **out)
{
    LOCKED;
    VALID(image && bytes && out);
    struct object *binary = new_object(BINARY, NULL, NULL);
    append(binary, image, bytes);
    *out = binary;
    return RT_ERROR_NONE;
}

static rtError_t unload(void *handle)
{
    LOCKED;
    WITH(binary, handle, BINARY);
    end_family(binary);
    return RT_ERROR_NONE;
}

static rtError_t register_binary(const rtDevBinary_t *binary, void **out)
{
    VALID(binary);
    VALID(binary->magic == RT_DEV_BINARY_MAGIC_ELF || binary->magic == RT_DEV_BINARY_MAGIC_ELF_AIVEC ||
          binary->magic == RT_DEV_BINARY_MAGIC_ELF_AICUBE || binary->magic == RT_DEV_BINARY_MAGIC_ELF_AICPU);
    return load(binary->data, binary->length, out);
}

rtError_t rtDevBinaryRegister(const rtDevBinary_t *binary, void **out)
{
    return register_binary(binary, out);
}

rtError_t rtRegisterAllKernel(const rtDevBinary_t *binary, void **out)
{
    return register_binary(binary, out);
}

rtError_t rtBinaryLoadWithoutTilingKey(const void *image, uint64_t bytes, rtBinHandle *out)
{
    return load(image, bytes, out);
}

rtError_t rtsBinaryLoadFromData(const void *image, uint64_t bytes, const rtLoadBinaryConfig_t *config, rtBinHandle *out)
{
    (void)config;
    return load(image, bytes, out);
}

rtError_t rtDevBinaryUnRegister(void *binary)
{
    return unload(binary);
}

rtError_t rtBinaryUnLoad(rtBinHandle binary)
{
    return unload(binary);
}

static rtError_t new_function(struct object *binary, const char *wanted, struct object **out)
{
    VALID(wanted && *wanted);
    EACH_NAME (name, binary) {
        if (strcmp(name, wanted) != 0)
            continue;
        *out = new_object(FUNCTION, binary, NULL);
        (*out)->function.behaviour = behaviour_of(name);
        return RT_ERROR_NONE;
    }
    return ACL_ERROR_RT_PARAM_INVALID;
}

rtError_t rtsFuncGetByName(rtBinHandle handle, const char *name, rtFuncHandle *out)
{
    LOCKED;
    WITH(binary, handle, BINARY);
    VALID(out);
    struct object *function;
    TRY(new_function(binary, name, &function));
    *out = function;
    return RT_ERROR_NONE;
}

struct object *function_of_stub(const void *stub)
{
    static struct object *last;
    if (as(last, FUNCTION) && last->function.stub == stub)
        return last;
    EACH_OBJECT (function)
        if (function->kind == FUNCTION && function->function.stub == stub)
            return last = function;
    return NULL;
}

/* A stub is any address that the program chooses to stand for the kernel. */
rtError_t rtFunctionRegister(void *handle, const void *stub, const char *stub_name, const void *name, uint32_t mode)
{
    (void)mode;
    LOCKED;
    WITH(binary, handle, BINARY);
    VALID(stub && stub_name);
    REQUIRE(!function_of_stub(stub), ACL_ERROR_RT_KERNEL_DUPLICATE);
    struct object *function;
    TRY(new_function(binary, name, &function));
    function->function.stub = stub;
    return RT_ERROR_NONE;
}

/* An operator's binary has a kernel for each way to tile its input, whose name ends in the key: burn_7. */
const char *kernel_with_key(const struct object *binary, uint64_t key)
{
    char ending[24];
    size_t length = (size_t)snprintf(ending, sizeof ending, "_%" PRIu64, key);
    EACH_NAME (name, binary)
        if (strlen(name) > length && strcmp(name + strlen(name) - length, ending) == 0)
            return name;
    return NULL;
}

rtError_t rtsKernelArgsInit(rtFuncHandle handle, rtArgsHandle *out)
{
    LOCKED;
    WITH(function, handle, FUNCTION);
    VALID(out);
    if (!function->function.arguments)
        function->function.arguments = new_object(ARGUMENTS, function, NULL);
    function->function.arguments->owned_bytes = 0;
    *out = function->function.arguments;
    return RT_ERROR_NONE;
}

rtError_t rtsKernelArgsAppend(rtArgsHandle handle, void *value, size_t bytes, rtParaHandle *out)
{
    LOCKED;
    WITH(arguments, handle, ARGUMENTS);
    VALID(value && bytes && out);
    append(arguments, value, bytes);
    *out = arguments;
    return RT_ERROR_NONE;
}

rtError_t rtsKernelArgsFinalize(rtArgsHandle handle)
{
    LOCKED;
    WITH(arguments, handle, ARGUMENTS);
    return RT_ERROR_NONE;
}

rtError_t rtCreateLaunchArgs(size_t bytes, size_t host_bytes, size_t host_count, void *values, rtLaunchArgsHandle *out)
{
    (void)host_bytes;
    (void)host_count;
    LOCKED;
    VALID(bytes && values && out);
    struct object *arguments = new_object(ARGUMENTS, NULL, NULL);
    arguments->arguments.borrowed = values;
    arguments->owned_bytes = bytes;
    *out = arguments;
    return RT_ERROR_NONE;
}

rtError_t rtDestroyLaunchArgs(rtLaunchArgsHandle handle)
{
    LOCKED;
    WITH(arguments, handle, ARGUMENTS);
    end_object(arguments);
    return RT_ERROR_NONE;
}
