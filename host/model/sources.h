// Where each of a model's weights gets its values from: a tensor of the model's folder, one of an adapter's, or a draw.
// Finding that reads only the files' headers, and refuses a file that does not fit the model.
#pragma once

#include "host/formats/bitsandbytes.h"
#include "host/model/model.h"

typedef struct tn_weight_source {
    const tn_stored *stored; // NULL to draw them
    tn_4_bit_parts parts;
    bool resized; // it has other rows; see vocabulary.h
} tn_weight_source;

typedef struct tn_sources {
    tn_arena files;
    tn_weight_source items[]; // for each weight
} tn_sources;

// Fills `items`. Either folder may be NULL. Unless the weights are to be `exact`, a head and what an extension has
// declared may start anew.
tn_status tn_sources_find(tn_sources *sources, const tn_model *model, const char *folder, const char *adapter,
                          bool exact);
// Whether a weight of a head would start anew, were there no adapter's folder.
tn_status tn_model_renews(const tn_model *model, const tn_weight *weight, bool *renews);
