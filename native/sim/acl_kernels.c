/* AscendCL's kernels. */
#include "acl_sim.h"

#include <stdlib.h>

aclrtBinary aclrtCreateBinaryImpl(const void *image, size_t bytes)
{
    rtDevBinary_t *binary = malloc(sizeof *binary);
    if (binary)
        *binary = (rtDevBinary_t){.magic = RT_DEV_BINARY_MAGIC_ELF, .data = image, .length = bytes};
    return binary;
}

aclError aclrtDestroyBinaryImpl(aclrtBinary binary)
{
    GIVEN(binary);
    free(binary);
    return RT_ERROR_NONE;
}

aclError aclrtBinaryLoadImpl(aclrtBinary binary, aclrtBinHandle *out)
{
    GIVEN(binary && out);
    const rtDevBinary_t *described = binary;
    return rtBinaryLoadWithoutTilingKey(described->data, described->length, out);
}

aclError aclrtBinaryLoadFromDataImpl(const void *image, size_t bytes, const aclrtBinaryLoadOptions *options,
                                     aclrtBinHandle *out)
{
    GIVEN(image && out);
    return rtsBinaryLoadFromData(image, bytes, options, out);
}

aclError aclrtBinaryUnLoadImpl(aclrtBinHandle binary)
{
    GIVEN(binary);
    return rtBinaryUnLoad(binary);
}

aclError aclrtBinaryGetFunctionImpl(aclrtBinHandle binary, const char *name, aclrtFuncHandle *out)
{
    GIVEN(binary && name && out);
    return rtsFuncGetByName(binary, name, out);
}

aclError aclrtKernelArgsInitImpl(aclrtFuncHandle function, aclrtArgsHandle *out)
{
    GIVEN(function && out);
    return rtsKernelArgsInit(function, out);
}

aclError aclrtKernelArgsAppendImpl(aclrtArgsHandle arguments, void *value, size_t bytes, aclrtParamHandle *out)
{
    GIVEN(arguments && value && out);
    return rtsKernelArgsAppend(arguments, value, bytes, out);
}

aclError aclrtKernelArgsFinalizeImpl(aclrtArgsHandle arguments)
{
    GIVEN(arguments);
    return rtsKernelArgsFinalize(arguments);
}

aclError aclrtLaunchKernelImpl(aclrtFuncHandle function, uint32_t blocks, const void *arguments, size_t bytes,
                               aclrtStream stream)
{
    GIVEN(function && arguments);
    rtArgsEx_t described = {.args = (void *)arguments, .argsSize = (uint32_t)bytes, .isNoNeedH2DCopy = 1};
    return rtLaunchKernelByFuncHandleV3(function, blocks, &described, stream, NULL);
}

aclError aclrtLaunchKernelV2Impl(aclrtFuncHandle function, uint32_t blocks, const void *arguments, size_t bytes,
                                 aclrtLaunchKernelCfg *config, aclrtStream stream)
{
    GIVEN(function && arguments);
    return rtsLaunchKernelWithDevArgs(function, blocks, stream, config, arguments, (uint32_t)bytes, NULL);
}

aclError aclrtLaunchKernelWithConfigImpl(aclrtFuncHandle function, uint32_t blocks, aclrtStream stream,
                                         aclrtLaunchKernelCfg *config, aclrtArgsHandle arguments, void *reserved)
{
    GIVEN(function && blocks && arguments && !reserved);
    return rtsLaunchKernelWithConfig(function, blocks, stream, config, arguments, reserved);
}

aclError aclrtLaunchKernelWithHostArgsImpl(aclrtFuncHandle function, uint32_t blocks, aclrtStream stream,
                                           aclrtLaunchKernelCfg *config, void *arguments, size_t bytes,
                                           aclrtPlaceHolderInfo *holders, size_t holder_count)
{
    GIVEN(function && arguments);
    return rtsLaunchKernelWithHostArgs(function, blocks, stream, config, arguments, (uint32_t)bytes, holders,
                                       (uint32_t)holder_count);
}

aclError aclrtLaunchKernelWithArgsArrayImpl(void *function, uint32_t blocks, aclrtStream stream,
                                            aclrtLaunchKernelCfg *config, void **arguments)
{
    GIVEN(function && blocks);
    return rtLaunchKernelWithArgsArray(function, blocks, stream, config, arguments);
}
