/* What the files of the simulated AscendCL share. As in Huawei's, each public function is a jump to one whose name ends
 * in Impl. That checks its arguments and calls the runtime, by the runtime's public names. */
#ifndef SIM_ACL_SIM_H
#define SIM_ACL_SIM_H

#include "ascend_abi.h"
#include "common.h"

#define LAUNCH_CALL(name, parameters, arguments) CALL(name, parameters)
#define CALL(name, parameters) EXPORT rtError_t name parameters;
#include "ascend_calls.h"
#undef CALL
#define CALL(name, parameters) EXPORT aclError name##Impl parameters;
#include "acl_calls.h"

CALL(aclInit, (const char *config_path))
CALL(aclFinalize, (void))
CALL(aclrtDestroyBinary, (aclrtBinary binary))
EXPORT aclrtBinary aclrtCreateBinaryImpl(const void *image, size_t bytes);
EXPORT const char *aclrtGetSocNameImpl(void);

#define GIVEN(condition)                                                                                               \
    if (!(condition))                                                                                                  \
    return ACL_ERROR_INVALID_PARAM

#endif
