// Tells whether two runs gave the same results: every line of their logs, and their exported weights. There is no
// tolerance, since a run must repeat bit for bit.
#pragma once

#include "host/base/arena.h"

// *difference describes the first one, or is NULL. Figures that match `ignored` ("a|b*") do not count.
tn_status tn_compare_results(tn_arena *arena, const char *expected_folder, const char *folder, const char *ignored,
                             const char **difference);
