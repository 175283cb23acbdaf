// The tables of services that plugins call.
#pragma once

#include "host/trainer/state.h"

extern const tn_host tn_host_services;
extern const tn_data_services tn_data_service_table;
extern const tn_model_services tn_model_service_table;
extern const tn_parameter_services tn_parameter_service_table;

// Refuses what all ranks must do, or do `together`, where they would not. The deed reads as "calls `freeze`".
tn_status tn_require_all_ranks(tn_instance *self, const char *deed, bool together);
