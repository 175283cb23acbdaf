// The "model-config/1" service, and the files that datasets add to the export through it.
#pragma once

#include <tenter/model_config.h>

#include "host/trainer/state.h"

extern const tn_model_config_services tn_model_config_service_table;

tn_status tn_model_config_export(const tn_trainer *trainer, tn_arena *arena, const char *folder);
