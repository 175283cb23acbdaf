// The tape is the autograd graph of one micro-batch: one entry for each differentiable op, in the order in which they
// ran. Unwinding it is the backward pass.
//
// An entry keeps only what its derivative reads, and lets go of that as soon as it has run. An op whose inputs need no
// gradient records nothing, so backward stops at the first layer that learns. A tensor from another tape is a constant.
#pragma once

#include <tenter/own_op.h>

#include "host/engine/tensor.h"

enum { TN_ENTRY_INPUTS = 3, TN_ENTRY_SAVED = 8 };

typedef struct tn_entry tn_entry;

// Runs one layer on `x`, which may be NULL; `again` is true the second time.
typedef tn_tensor *tn_layer_function(void *owner, int64_t layer, tn_tensor *x, bool again);

// What an op records.
typedef struct tn_record {
    // `gradient` is that of the op's output. Only its count and type mean anything, and it may be a pending product.
    tn_status (*backward)(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient);
    tn_tensor *saved[TN_ENTRY_SAVED];
    union {
        tn_matmul_args matmul;
        tn_map_args map;
        tn_gate_args gate;
        tn_rotary_args rotary;
        tn_dropout_args dropout;
        tn_layer_norm_args layer_norm;
        tn_batch_norm_backward_args batch_norm;
        tn_image_windows windows;
        tn_attention_args attention;
        tn_cross_entropy_args cross_entropy;
        struct tn_head {
            tn_matmul_args product;
            tn_cross_entropy_args loss;
            float temperature, soft_cap; // each 0 if there is none
        } head;
        int64_t sizes[5];
        tn_grid grid;
        struct {
            tn_tensor like;
            int32_t axes[TN_MAX_RANK];
        } permute;
        struct {
            tn_tensor from, to;
        } shapes;
        struct {
            tn_own_op op;
            tn_caller *caller;
            _Alignas(max_align_t) char arguments[TN_MOST_ARGUMENT_BYTES];
        } own;
        struct {
            tn_layer_function *run;
            void *owner;
            int64_t index;
        } layer;
    } args;
    // Optional, for an op that is quick to run: makes its output again from what it has saved, so no product keeps it.
    tn_tensor *(*remake)(tn_engine *engine, const tn_entry *entry);
    tn_tensor *watched; // held as it is, and not as a view
    bool unconditional; // `backward` runs, with NULL, even if the output got no gradient
} tn_record;

struct tn_entry {
    tn_record record;
    tn_link inputs[TN_ENTRY_INPUTS]; // all zero for one that needs no gradient
    tn_dtype dtype;                  // of the output
    int64_t count;
    tn_tensor *gradient; // held
    int64_t layer;       // of the model, when it was recorded
};

typedef struct tn_tape {
    uint64_t id;
    uint64_t root;         // the id of the pass's own tape: this one, unless it is that of a layer that runs again
    struct tn_tape *outer; // that tape, or NULL
    tn_entry *entries;
    int64_t count;
} tn_tape;

// Makes `tape` the engine's, empty.
void tn_tape_start(tn_engine *engine, tn_tape *tape);
void tn_tape_free(tn_tape *tape);

// Records the op that made `out` from the inputs (NULL for none), if any of them needs a gradient. Returns `out`.
tn_tensor *tn_tape_record(tn_engine *engine, tn_tensor *out, const tn_record *record, const tn_tensor *first,
                          const tn_tensor *second, const tn_tensor *third);
// The same for an entry whose inputs are already links.
tn_tensor *tn_tape_append(tn_engine *engine, tn_tensor *out, tn_entry entry);
// The entry that made a tensor of the tape under way, or of the one outside it.
tn_entry *tn_tape_entry(const tn_engine *engine, tn_link link);
// What a product saves of its input x, which only its weight's gradient reads: x, or NULL if the weight is frozen or x
// can be made again.
tn_tensor *tn_input_to_save(const tn_engine *engine, tn_tensor *x, const tn_tensor *weight);
// That input in the backward pass, if it is the entry's first and was saved first.
tn_tensor *tn_saved_input(tn_engine *engine, const tn_entry *entry);
// Runs a layer now without recording it, and again with a tape of its own when its gradient arrives. Only its
// output leads back into it. Whatever else it makes from something that learns is marked as lost, and so is all that
// comes of that, and seeding such a tensor fails rather than drop a gradient.
tn_tensor *tn_tape_recompute(tn_engine *engine, tn_layer_function *run, void *owner, int64_t layer, tn_tensor *x);
// For a tape that is still empty: a view of `x` whose gradient it is to collect.
tn_tensor *tn_tape_input(tn_engine *engine, const tn_tensor *x);
bool tn_tape_has(const tn_tape *tape, const tn_tensor *tensor);
// Whether an op of the forward pass under way made it from something that learns.
bool tn_tape_is_activation(const tn_engine *engine, const tn_tensor *tensor);

// Gives one of the tape's outputs its gradient.
tn_status tn_tape_seed(tn_engine *engine, tn_tape *tape, const tn_tensor *output, tn_tensor *gradient);
// Runs and removes the entries of `layer` and those after it.
tn_status tn_tape_unwind(tn_engine *engine, tn_tape *tape, int64_t layer);
// Once all is unwound: the gradient of its input, if it has one and that got any.
tn_tensor *tn_tape_input_gradient(const tn_tape *tape);
// Runs the products that the pass has put off for the weights of `layer` and those after it, or lets go of all.
tn_status tn_postponed_run(tn_engine *engine, tn_pass *pass, int64_t layer);
void tn_postponed_free(tn_pass *pass);

// For backward functions.
static inline bool tn_linked(tn_link link) { return link.leaf || link.tape; }

// Where a kernel writes or adds a gradient. The matrix is absent if none is needed.
typedef struct tn_target {
    tn_matrix matrix;
    bool accumulate;
} tn_target;

tn_status tn_gradient_target(tn_engine *engine, tn_link link, int64_t columns, tn_target *target);
// The same as a tensor, which is NULL if none is needed.
tn_status tn_gradient_tensor(tn_engine *engine, tn_link link, tn_tensor **gradient, bool *accumulate);
// The same for a kernel that adds to part of it: a new gradient is zeroed.
tn_status tn_gradient_zeroed(tn_engine *engine, tn_link link, int64_t columns, tn_matrix *matrix);
// Adds a whole tensor, without a copy where it can. NULL stands for an earlier failure.
tn_status tn_gradient_add(tn_engine *engine, tn_link link, tn_tensor *gradient);
// The backward function of an op that changes no value.
tn_status tn_pass_gradient(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient);
// Adds the sum of a matrix's rows.
tn_status tn_gradient_add_rows(tn_engine *engine, tn_link link, tn_matrix gradient, int64_t rows, int64_t columns);
