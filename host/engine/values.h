// The host's access to tensors' values. Reading a device tensor waits for the device.
#pragma once

#include "host/engine/tensor.h"

// The values as they are now, until the scope closes.
const void *tn_read(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
// As tn_host.edit.
void *tn_edit(tn_engine *engine, tn_tensor *tensor, tn_dtype dtype);
// Replaces all of a device tensor's values.
tn_status tn_write(tn_engine *engine, tn_tensor *tensor, const void *values, tn_dtype dtype);
