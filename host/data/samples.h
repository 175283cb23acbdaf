// The samples of a dataset that training, or evaluation, uses.
#pragma once

#include "host/plugins/instances.h"

typedef struct tn_samples {
    tn_plugin_instance *dataset; // NULL if there are none
    int64_t count;
    int64_t first;                   // they are `count` in a row from here,
    const int64_t *indices;          // unless this lists them
    int64_t longest, longest_sample; // the most tokens in a sample, and its index in the dataset
    const char *name;                // of an evaluation set that has one, or NULL
    struct tn_samples *next;         // the next such set
} tn_samples;

// How many of its first samples may be looked at, to learn what they are like.
static inline int64_t tn_samples_in_reach(const tn_samples *samples) {
    enum { OF_A_STREAM = 8 };
    return samples->count == TN_ENDLESS ? OF_A_STREAM : samples->count;
}

static inline int64_t tn_sample_index(const tn_samples *samples, int64_t position) {
    return samples->indices ? samples->indices[position] : samples->first + position;
}
