// The tables of functions that plugins call, one file for each. Every plugin is given tn_host, and asks that for the
// others by their ids. A service checks what the plugin passed and whether it may be called now; the work is done
// further down.
#pragma once

#include <tenter/hooks.h>
#include <tenter/model.h>
#include <tenter/model_config.h>
#include <tenter/optimizer.h>
#include <tenter/profile.h>
#include <tenter/records.h>
#include <tenter/reward.h>

extern const tn_host tn_host_services;
extern const tn_ops tn_op_service_table;
extern const tn_data_services tn_data_service_table;
extern const tn_hook_services tn_hook_service_table;
extern const tn_reward_services tn_reward_service_table;
extern const tn_record_services tn_record_service_table;
extern const tn_model_services tn_model_service_table;
extern const tn_model_config_services tn_model_config_service_table;
extern const tn_parameter_services tn_parameter_service_table;
extern const tn_profile_services tn_profile_service_table;
