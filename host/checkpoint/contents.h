// What goes into a checkpoint. All of it is decided here, between two steps, so that writing needs nothing of the run.
#pragma once

#include "host/checkpoint/save_state.h"

// On the first rank, which has made the folder: the files that hooks find there, such as config.json.
tn_status tn_saving_describe(tn_saving *saving, const char *folder);
// On all ranks: fills saving->files.
tn_status tn_saving_list_tensors(tn_saving *saving, const char *folder);
// The same between firing on_checkpoint_save and completing the first rank's record.
tn_status tn_saving_gather(tn_saving *saving, const char *folder);
