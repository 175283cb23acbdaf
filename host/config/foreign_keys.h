// Keys that people bring from other trainers, and what to write instead.
#pragma once

#include "host/config/node.h"

tn_status tn_refuse_foreign_keys(const tn_node *tree, tn_error *error);
