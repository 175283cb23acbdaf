// Makes a loaded library independent of its file. `cp` over a file truncates it, which takes even the private pages
// from every process that has it mapped, and `cp` over a plugin is what its author does during a long run.
//
// Loading a copy would change $ORIGIN and the path that debuggers read, and needs a place that may be both written and
// executed. So the file itself is loaded, and then its pages are replaced by anonymous ones of the same content.
#pragma once

#include "host/base/error.h"

// To be read before dlopen, and given to tn_detach.
int64_t tn_thread_count(void);
// For a handle that dlopen has just made. After a failure the library still works, but depends on its file.
tn_status tn_detach(void *library, int64_t threads_before, tn_error *error);
