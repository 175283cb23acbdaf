// Samplers: hooks that choose the samples of each training step, and how many. Since ABI 1.1.
//
// Each slot changes what the host, and the samplers before it, have chosen. `batch_size` and `choose` must be pure
// functions of their arguments and of what `survey` found: the host asks ahead of the step, and asks again after a
// resume. So they keep off `self->run`.
#ifndef TENTER_SAMPLER_H
#define TENTER_SAMPLER_H

#include "plugin.h"

// The samples that the run trains on, which a sampler knows by their numbers, from 0 to `count`.
typedef struct tn_population {
    uint64_t size;
    int64_t count;
    int64_t dataset_count; // of the dataset, held-out samples included
    int64_t (*index_in_dataset)(tn_instance *self, int64_t sample);
    int64_t (*class_of)(tn_instance *self, int64_t sample); // -1 for none
} tn_population;

// This rank's stretch of an epoch, which has as many places as there are samples.
typedef struct tn_places {
    uint64_t size;
    int64_t step, epoch;
    int64_t first, count;
    const tn_random *random; // a stream for each place, the same in every layout
} tn_places;

// clang-format off
#define TN_SAMPLER_TABLE {sizeof(tn_sampler_table), "sampler/1"}
// clang-format on

typedef struct tn_sampler_table {
    tn_table table;
    // Once, when the datasets are open. Keep what the other slots need, since `population` lasts only for this one.
    tn_status (*survey)(tn_instance *self, const tn_population *population);
    // May change the size of a step's batch, over all ranks. The end of an epoch still cuts it short.
    tn_status (*batch_size)(tn_instance *self, int64_t step, int64_t *size);
    // May change which sample is at each of the places.
    tn_status (*choose)(tn_instance *self, const tn_places *places, int64_t *samples);
} tn_sampler_table;

#endif
