/* libopapi.so for a simulated machine, with one operator: the product of two matrices. It computes nothing, and is a
 * kernel that takes as long as a 910B's would. A first call plans it, and a second launches it and frees the plan. */
#include "aclnn.h"
#include "ascend_abi.h"

#include <pthread.h>
#include <stdlib.h>

#define CALL(name, parameters) rtError_t name parameters;
#define LAUNCH_CALL(name, parameters, arguments) CALL(name, parameters)
#include "ascend_calls.h"

#define OPERATIONS_PER_NS 250000
#define WORKSPACE_BYTES (20 * MIB)

typedef struct {
    uint64_t work_ns;
} aclOpExecutor;

static void *binary;

static void register_kernel(void)
{
    static const char names[] = "burn_product_0";
    rtRegisterAllKernel(&(rtDevBinary_t){.magic = RT_DEV_BINARY_MAGIC_ELF, .data = names, .length = sizeof names},
                        &binary);
}

EXPORT int aclnnMmGetWorkspaceSize(const aclTensor *left, const aclTensor *right, aclTensor *product, int8_t precision,
                                   uint64_t *workspace_bytes, aclOpExecutor **out)
{
    (void)precision;
    if (!left || !right || !product || !workspace_bytes || !out)
        return ACLNN_NULL_POINTER;
    if (left->columns != right->rows || product->rows != left->rows || product->columns != right->columns)
        return ACLNN_BAD_ARGUMENT;
    if (left->type != ACL_FLOAT16 || right->type != ACL_FLOAT16 || product->type != ACL_FLOAT16)
        return ACLNN_BAD_ARGUMENT;
    *out = malloc(sizeof **out);
    if (!*out)
        abort();
    uint64_t products = times(times((uint64_t)left->rows, (uint64_t)left->columns), (uint64_t)right->columns);
    (*out)->work_ns = 2 * US + 2 * products / OPERATIONS_PER_NS;
    *workspace_bytes = WORKSPACE_BYTES;
    return ACLNN_SUCCESS;
}

EXPORT int aclnnMm(void *workspace, uint64_t workspace_bytes, aclOpExecutor *executor, aclrtStream stream)
{
    if (!executor || !workspace)
        return ACLNN_NULL_POINTER;
    if (workspace_bytes < WORKSPACE_BYTES)
        return ACLNN_BAD_ARGUMENT;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_kernel);
    rtArgsEx_t arguments = {.args = &executor->work_ns, .argsSize = sizeof executor->work_ns};
    rtError_t result = rtKernelLaunchWithHandleV2(binary, 0, 1, &arguments, NULL, stream, NULL);
    free(executor);
    return result == RT_ERROR_NONE ? ACLNN_SUCCESS : ACLNN_RUNTIME_ERROR;
}
