// What the loader meets when dynd and its CUDA module come from different releases.
#include "daemon/device/cuda/module.h"

const char* dyn_cuda_version() { return "0.0.0-other"; }
