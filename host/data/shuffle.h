// A shuffle that takes no memory, so that any rank can work out any part of it.
#pragma once

#include <stdint.h>

// Where `position` goes in a permutation of [0, count) that `key` chooses.
int64_t tn_shuffled(uint64_t key, int64_t count, int64_t position);
