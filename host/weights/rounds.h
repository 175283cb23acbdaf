// The traffic of ZeRO's stages 2 and 3: all-gathering weights a layer ahead of their use, and reduce-scattering their
// gradients a layer behind it, both while that layer computes.
//
// Every rank of a ZeRO group must take part in each of those collectives, but replicas do not do the same work. They
// may have unequal numbers of micro-batches or none, route to different experts, or generate texts of unequal length.
// So nothing is assumed of the others. The ranks meet in rounds: each says, over host memory, which weights it lacks
// and which gradients it has, and then all start the collectives that any has asked for. A rank holds a round before
// each layer, and whenever an op needs something that it lacks. One that has run out of work drains: it goes on
// attending rounds until all have. Only drains must be matched, and one is due before the replicas wait for each other
// in any other way.
//
// Below stage 2, advancing and draining do nothing.
#pragma once

#include "host/weights/weight.h"

// Once all weights are declared. `hosts` is the ZeRO group over host memory, or NULL in a dry run.
tn_status tn_rounds_start(tn_weights *weights, tn_group *hosts, tn_error *error);
// Before this rank runs a layer. Whatever neither that nor the next one needs is let go.
tn_status tn_rounds_advance(tn_weights *weights, tn_engine *engine, tn_layer_use now, tn_layer_use next);
// Afterwards nothing is gathered, and every gradient is in its pieces. It may be called after a failure.
tn_status tn_rounds_drain(tn_weights *weights, tn_engine *engine);

// The rest are for storage.c. What they give lasts as long as the engine's scope.

// The weight as it is stored, or else in the engine's type unless it is to be `exact`.
tn_tensor *tn_rounds_values(tn_engine *engine, tn_weight *weight, bool exact);
// Once its piece has changed.
tn_status tn_rounds_forget(tn_engine *engine, tn_weight *weight);
// All pieces of its gradient, or of one of its states, given this rank's.
tn_tensor *tn_rounds_join(tn_engine *engine, tn_leaf *leaf, const tn_tensor *piece);
// As a tn_storage's `gradient`: this rank's terms of the whole, which the next layer's round sends off.
tn_tensor *tn_rounds_gradient(tn_engine *engine, tn_leaf *leaf, bool *accumulate);
