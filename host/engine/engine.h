// The engine: tensors, the tape and the parameters, on one device. It knows nothing of run files, plugins or loops.
//
// Whatever the engine creates belongs to the innermost open scope and goes when that closes, unless it is held. So no
// function here has a clean-up path: it returns NULL or a status, with the cause in engine->error.
#pragma once

#include "host/comm/group.h"
#include "kernels/device.h"

enum { TN_GROUPS = TN_PIPELINE_GROUP + 1 };

// The micro-batch whose forward or backward pass is under way.
typedef struct tn_pass {
    tn_batch *batch;
    uint64_t key;           // of the seed and the step
    tn_tensor *sample_keys; // held; uploaded at the first dropout
    tn_tensor *seed;        // held; the gradient that backward will give the loss
    int64_t layer;
    bool training;
    bool postponing; // products that give weights their gradients wait in `postponed`
    struct tn_postponed *postponed;
    int64_t postponed_count;
} tn_pass;

typedef struct tn_engine {
    tn_device *device;
    tn_error *error;
    tn_dtype dtype; // of activations and matrix products
    bool fuse_model, fuse_optimizer;
    tn_group *groups[TN_GROUPS]; // over the device's memory
    bool sequence_parallel;
    bool on_some_ranks;   // what is running does not run on all, and so must not exchange anything
    struct tn_tape *tape; // the one being recorded or unwound, or NULL
    uint64_t tapes_made;
    tn_pass *pass;                             // or NULL
    _Atomic(const struct tn_caller *) running; // whose code is, or NULL
    struct tn_weight **weights;
    int64_t weight_count;
    tn_tensor *frequencies, *turns; // held: rotary's last frequencies, and their table
    struct tn_kv_cache *history;    // while text is generated, or NULL
    struct tn_owned *owned;         // by the open scopes, oldest first
    int64_t owned_count;
} tn_engine;

// Whoever calls an op or a service. A plugin's `self` points to one of these.
typedef struct tn_caller {
    tn_instance instance;
    tn_engine *engine;
    uint32_t needs;
    bool keeps_shards; // its ops' results may stay spread over a tensor group
    uint64_t key;      // tells instances' random numbers apart
    const char *slot;  // the one that is running
    uint64_t draws;    // dropout masks that it has asked for
} tn_caller;

static inline tn_caller *tn_caller_of(tn_instance *self) { return (tn_caller *)self; }
static inline tn_engine *tn_engine_of(tn_instance *self) { return tn_caller_of(self)->engine; }

// Scopes nest, and close in the reverse order of opening.
typedef int64_t tn_scope;
static inline tn_scope tn_scope_open(const tn_engine *engine) { return engine->owned_count; }
// Commits the scope's edits, and returns the engine's status: any failure inside the scope fails it.
tn_status tn_scope_close(tn_engine *engine, tn_scope scope);
// Gives the scope a reference to a tensor. Returns it, or NULL after releasing it.
tn_tensor *tn_scope_adopt(tn_engine *engine, tn_tensor *tensor);
// Zeroed.
void *tn_scope_allocate(tn_engine *engine, int64_t count, int64_t size);

// An edit is a host copy of a device tensor that is written back later. `find` gives the open one, or NULL.
tn_status tn_edit_open(tn_engine *engine, tn_tensor *tensor, tn_tensor *copy);
tn_tensor *tn_edit_find(const tn_engine *engine, const tn_tensor *tensor);
// Those made since `scope` opened.
tn_status tn_edits_commit(tn_engine *engine, tn_scope scope);

// Frees all that the engine holds but its device.
void tn_engine_clear(tn_engine *engine);
