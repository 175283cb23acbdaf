// A model as one GGUF file, with its tokenizer and chat template. All that can be refused without reading the weights
// is refused before the file is made.
#pragma once

#include "host/export/feed.h"
#include "host/formats/gguf_types.h"

// The feed is a model's. `folder` has the tokenizer.
tn_status tn_gguf_write_model(tn_arena *arena, const char *path, const tn_export_feed *feed, const char *folder,
                              tn_gguf_type type);
