// The part of an exported folder that depends on its type: the weights' files, and the type that config.json states.
#pragma once

#include "host/export/feed.h"

// Into a folder that has its config.json already.
tn_status tn_folder_write_weights(tn_arena *arena, const char *folder, const tn_export_feed *feed, tn_dtype dtype,
                                  int64_t shard_bytes);
