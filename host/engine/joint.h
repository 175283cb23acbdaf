// Siblings are linear layers that read one input, as those of q, k and v do, or gate and up. They run as one joint
// product, forward and backward, although each keeps its own parameters and its own entry on the tape.
//
// Forward, the siblings are the products of an input that are still pending when rotary, attention or a gate first
// needs one of them. Each then becomes a part: a pending tensor whose values are some columns of the joint result.
// Those three ops read a part where it lies, and write their inputs' gradients as parts too. Any other use copies it
// out.
//
// A joint product needs its weights one after another in memory. Until they have been moved there it works on a copy,
// so a result never depends on where they are.
#pragma once

#include "host/engine/tape.h"

// Lets a new pending product of x be a sibling, if its shape and its weight's storage allow that.
void tn_joint_offer(const tn_engine *engine, tn_tensor *product, const tn_tensor *x);

// Rows that may have gaps between them.
typedef struct tn_strided {
    tn_tensor *owner; // of their memory; NULL after a failure
    tn_matrix rows;
} tn_strided;

// As tn_operand, for a kernel that takes any stride.
tn_strided tn_strided_operand(tn_engine *engine, tn_tensor *x, int64_t columns);
// The same for a kernel that can work in place. *out is a new tensor shaped as x, and *out_rows is where to write it.
// If x is a part that nothing has read, it gives up its memory for that, and is merely pending again.
tn_strided tn_strided_in_place(tn_engine *engine, tn_tensor *x, int64_t columns, tn_tensor **out, tn_matrix *out_rows);

// An op's inputs as the forward pass had them, and then their gradients.
typedef struct tn_strided_inputs {
    int count;
    int64_t rows, columns[TN_MOST_SIBLINGS];
    tn_matrix matrices[TN_MOST_SIBLINGS];
    tn_tensor *gradients[TN_MOST_SIBLINGS];
} tn_strided_inputs;

// Makes room for the gradients, and points the matrices there. If the inputs, which the entry has saved first, are all
// the parts of a joint result, so are their gradients.
tn_status tn_make_input_gradients(tn_engine *engine, const tn_entry *entry, tn_strided_inputs *inputs);

// The entries of a joint product, in the order of their columns, or the one entry of a product that ran alone.
typedef struct tn_siblings {
    const tn_entry *entries[TN_MOST_SIBLINGS];
    int count;
    tn_tensor *gradient; // of all their outputs; NULL after a failure
    int64_t columns;     // that it has
} tn_siblings;

// For the backward pass of a linear layer. It takes the other entries' gradients away, so that they do not run again.
tn_siblings tn_take_siblings(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient);
// Parameters' values, as acquired, one after another in a tensor of which only the address means anything.
tn_tensor *tn_joint_values(tn_engine *engine, tn_tensor *const *values, int count);
// The target of each sibling's input number `input`. Clears *joint unless the first can stand for them all.
tn_status tn_joint_targets(tn_engine *engine, const tn_siblings *siblings, int input, tn_target *targets, bool *joint);

// Moves together the weights that joint products have had to copy, as soon as nothing else points into them.
tn_status tn_joint_move_weights(tn_engine *engine);
