// Writing a checkpoint: a model folder, with the rest of the run in checkpoint.json and state.safetensors.
#pragma once

#include "host/trainer/state.h"

// Between steps. It then removes those beyond save_total_limit.
tn_status tn_save_checkpoint(tn_trainer *trainer);
