// Has a model's plugin declare its layers and parameters, through a tn_model_builder. The parameters have no values
// yet.
#pragma once

#include "host/model/model.h"

tn_status tn_model_build(tn_model *model, const tn_data_info *data);
// That no two parameters have one name.
tn_status tn_model_check_names(const tn_model *model);
