// The generation_config.json of an export, which tells transformers and servers where an answer ends.
#pragma once

#include "host/formats/model_folder.h"

// Makes the one among `files` stop at `ids` too, except negative ones. A file that does so already keeps its bytes. If
// there is none, transformers would go by the model's `config`, so a new one starts from that.
tn_status tn_generation_config_add_stops(tn_arena *arena, tn_side_file **files, json_t *config, const int32_t *ids,
                                         int64_t count);
