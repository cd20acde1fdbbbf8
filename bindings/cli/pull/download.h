// Brings one file from the Hub into the cache: locked, resumed, retried and checked.
#pragma once

#include "bindings/cli/pull/cache.h"
#include "bindings/cli/pull/hub.h"

namespace dyn::cli {

// A sound copy that the cache already holds is kept, and a damaged one is replaced.
void download(const Hub& hub, const Cache& cache, const RemoteFile& file);

}  // namespace dyn::cli
