// Changing weights and their states in place, as tn_parameter_services describes. Each rank works on what it holds.
#pragma once

#include "host/weights/weight.h"

tn_status tn_move_toward(tn_engine *engine, tn_tensor *to, tn_tensor *from, double share);
tn_status tn_add_scaled(tn_engine *engine, tn_tensor *to, tn_tensor *from, double factor);
tn_status tn_weight_adam(tn_instance *self, const tn_update *given, tn_tensor *mean, tn_tensor *square, uint32_t flags);
tn_status tn_weight_sgd(tn_instance *self, const tn_update *given, tn_tensor *velocity, double momentum,
                        uint32_t flags);
tn_status tn_state_quantize(tn_instance *self, tn_tensor *values, const tn_quantized *to);
tn_tensor *tn_state_dequantize(tn_instance *self, const tn_quantized *from);
