// Tells whether two runs gave the same results.
#pragma once

#include "host/base/arena.h"

// Compares every line of their logs, and their exported weights, bit for bit. *difference describes the first one, or
// is NULL. Figures that match `ignored` ("a|b*") do not count.
tn_status tn_compare_results(tn_arena *arena, const char *expected_folder, const char *folder, const char *ignored,
                             const char **difference);
// For runs that round in other ways: compares the losses and the gradients' norms of the first steps, before training
// has made much of the rounding.
tn_status tn_compare_first_steps(tn_arena *arena, const char *expected_folder, const char *folder,
                                 const char **difference);
