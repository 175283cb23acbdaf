// From what was asked for to a trainer that is ready: settings, plugins, device, data and model.
#pragma once

#include "host/trainer/state.h"

// Changes no file. `flags` are tn_trainer_train's.
tn_status tn_assemble(tn_trainer *trainer, tn_purpose purpose, uint32_t flags);
// A model alone, from a folder, with the other's plugins and precision. Its device is set.
tn_status tn_assemble_beside(tn_trainer *trainer, const tn_trainer *other, const char *folder);
// In trainer.c: the part of tn_trainer_free in which plugins still run.
void tn_trainer_close(tn_trainer *trainer);
