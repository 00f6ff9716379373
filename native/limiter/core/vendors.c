/* The vendors whose hooks the limiter has. */
#include "vendor.h"

const struct vendor *const vendors[] = {&cuda_vendor, &ascend_vendor, NULL};
const struct vendor *granted_vendor = &cuda_vendor;
