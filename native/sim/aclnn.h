/* What the simulated libnnopbase.so and libopapi.so share. CANN's ready-made operators are in those two. */
#ifndef SIM_ACLNN_H
#define SIM_ACLNN_H

#include "common.h"

enum { ACLNN_SUCCESS = 0, ACLNN_NULL_POINTER = 161001, ACLNN_BAD_ARGUMENT = 161002, ACLNN_RUNTIME_ERROR = 361001 };
enum { ACL_FLOAT16 = 1, ACL_FORMAT_ND = 2 };

/* Only matrices are simulated. */
typedef struct {
    int64_t rows, columns;
    int type;
} aclTensor;

#endif
