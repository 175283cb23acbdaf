// The host's access to tensors' values. Reading a device tensor waits for the device. Editing one works on a copy in
// host memory, which is written back when the edit is committed.
#pragma once

#include "host/engine/tensor.h"

// The values as they are now, until the scope closes.
const void *tn_read(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
// A constant whose values are those, where the processor can read them. Nothing changes or frees them while it is held.
tn_tensor *tn_snapshot(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
// As tn_host.edit. Commit it before its scope closes.
void *tn_edit(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
// Writes back the edits that were made since `scope` opened or, after a failure, drops them.
tn_status tn_edits_commit(tn_engine *engine, tn_scope scope);
// Replaces all of a device tensor's values.
tn_status tn_write(tn_engine *engine, tn_tensor *tensor, const void *values, tn_dtype dtype);
// After a tensor was changed in place: if it is a parameter's, tells its storage.
tn_status tn_written(tn_engine *engine, const tn_tensor *tensor);
