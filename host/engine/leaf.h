// A parameter as the engine sees it: a leaf of the graph, whose values and gradient are someone else's.
//
// The tensor that a model has for a parameter is a handle, which need not have values. An op acquires them from the
// leaf's storage, and lets go of them when its scope closes. A product acquires its weight again for the backward
// pass, so storage that has to make the values, as by widening or gathering them, need not keep them in between.
#pragma once

#include "host/engine/engine.h"

typedef struct tn_leaf tn_leaf;

// One way of storing a weight. The kinds are in host/weights/storage.c.
typedef struct tn_storage {
    // Takes this rank's share of a whole parameter's values or, if they are NULL, of those that `seed` draws.
    tn_status (*fill)(tn_engine *engine, tn_leaf *leaf, const void *values, tn_dtype dtype, uint64_t seed);
    // This rank's values in `dtype`, valid until the scope closes. The function is NULL if this rank has none.
    tn_tensor *(*acquire)(tn_engine *engine, tn_leaf *leaf, tn_dtype dtype);
    // The fp32 tensor that backward writes the gradient to, or adds it to if *accumulate is set.
    tn_tensor *(*gradient)(tn_engine *engine, tn_leaf *leaf, bool *accumulate);
    // Called before and after the fp32 values are changed in place. The first fails unless there are such values, or a
    // piece.
    tn_status (*writing)(tn_engine *engine, tn_leaf *leaf);
    tn_status (*written)(tn_engine *engine, tn_leaf *leaf);
    // Optional: the handle that `acquire` gives from pass to pass, or NULL if there is none now. Storage that has this
    // lets its weights run in joint products, which may give that handle and the gradient's other memory (joint.h).
    tn_tensor *(*kept)(tn_leaf *leaf, tn_dtype dtype);
    // Optional, where each data replica has only a piece. The first gives the leaf's `narrow` its memory until the
    // scope closes. The second gives all pieces of the gradient or of a state, side by side.
    tn_status (*gather_narrow)(tn_engine *engine, tn_leaf *leaf);
    tn_tensor *(*join)(tn_engine *engine, tn_leaf *leaf, const tn_tensor *piece);
} tn_storage;

// A frozen weight's values in fewer bits, which products and look-ups widen as they read them.
typedef struct tn_narrow {
    tn_tensor *memory; // held; NULL if it is stored in another way, or is in pieces and not gathered
    tn_matrix values;  // in that memory
    tn_quantization quantization;
    bool transposed; // the codes are those of the weight's transpose
} tn_narrow;

struct tn_leaf {
    const tn_storage *storage; // NULL until the model is built
    tn_narrow narrow;
    tn_tensor *piece; // held, at ZeRO's stage 3: this rank's piece of the values, in fp32 or as they are stored narrow
    bool frozen;
    int64_t lowest_layer; // in which anything has used it; backward adds no more to its gradient below that
    tn_leaf *twin;        // during a dry run: the leaf that takes this one's place wherever a handle leads here
};

// NULL gives NULL.
static inline tn_leaf *tn_leaf_in_use(tn_leaf *leaf) {
    while (leaf && leaf->twin) leaf = leaf->twin;
    return leaf;
}
