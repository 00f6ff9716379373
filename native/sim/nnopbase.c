/* libnnopbase.so for a simulated machine: the tensors that operators take. */
#include "aclnn.h"

#include <stdlib.h>

EXPORT aclTensor *aclCreateTensor(const int64_t *sizes, uint64_t rank, int type, const int64_t *strides, int64_t offset,
                                  int format, const int64_t *stored_sizes, uint64_t stored_rank, void *data)
{
    if (!sizes || rank != 2 || !strides || offset || format != ACL_FORMAT_ND || !stored_sizes || !stored_rank || !data)
        return NULL;
    aclTensor *tensor = malloc(sizeof *tensor);
    if (tensor)
        *tensor = (aclTensor){.rows = sizes[0], .columns = sizes[1], .type = type};
    return tensor;
}

EXPORT int aclDestroyTensor(const aclTensor *tensor)
{
    free((aclTensor *)tensor);
    return ACLNN_SUCCESS;
}
