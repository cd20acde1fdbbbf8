/* Recording why a call failed, for dyn_error. */
#ifndef DYN_STATUS_H
#define DYN_STATUS_H

#include "dyn.h"

/* Returns `status`. The format may use %m, and may be given dyn_error()'s own text. */
__attribute__((format(printf, 2, 3))) dyn_status dyn_fail(dyn_status status, const char* format, ...);

dyn_status dyn_out_of_memory(void);

#endif /* DYN_STATUS_H */
