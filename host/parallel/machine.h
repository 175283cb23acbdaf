// Sharing one machine out among its ranks.
#pragma once

#include "host/comm/group.h"

// Sets the number of threads, unless OMP_NUM_THREADS does.
tn_status tn_share_cores(tn_group *machine, tn_error *error);
// This rank's place among those that see the same cards.
tn_status tn_share_cards(tn_group *machine, tn_coordinate *place);
