/* The vendors whose hooks the limiter has. */
#include "vendor.h"

const struct vendor *const vendors[] = {&cuda_vendor, NULL};
