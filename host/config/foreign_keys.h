// Recognises run-file keys that people bring from other trainers, and says what to write instead. Such a key is always
// refused and never translated, since its meaning there may differ from that of the nearest key here.
#pragma once

#include "host/config/node.h"

tn_status tn_refuse_foreign_keys(const tn_node *tree, tn_error *error);
