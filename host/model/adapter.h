// A model's adapter and its adapter_config.json. The plugin's options are that file's keys, as a model's are those of
// config.json: the run file's win over the folder's, and the file that is saved has the outcome.
#pragma once

#include "host/model/model.h"

// In place of tn_instance_create, for an open hook that is an adapter.
tn_status tn_adapter_create(tn_model *model, tn_plugin_instance *instance);
// After the hooks: starts the plugin that the adapter's folder names, unless that has been done or there is no folder.
tn_status tn_adapter_start(tn_model *model);
// Writes the adapter's config, and what it needs to know of its base.
tn_status tn_adapter_write_config(const tn_model *model, tn_arena *arena, const char *folder);
