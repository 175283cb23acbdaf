// As much of a host as a dataset plugin needs, without the loader and the engine, which would take all the time.
#ifndef TN_TESTS_FUZZ_STAND_IN_H
#define TN_TESTS_FUZZ_STAND_IN_H

#include "host/chat/chat.h"

// Opens the dataset, reads its first and last samples, and checks them against what it says of itself. `options` is
// YAML, with paths from fuzz_folder(). That is also the model's folder. Without a tokenizer it gets one of bytes.
void fuzz_dataset(const tn_plugin *plugin, const char *options, tn_tokenizer *tokenizer, const char *model_task,
                  tn_error *error);

#endif
