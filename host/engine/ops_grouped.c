// Grouped products, as a mixture's experts have them: each run of rows is multiplied by a weight of its own. They take
// one entry on the tape and one kernel, however many groups there are.
#include <inttypes.h>

#include "host/engine/ops.h"

// What the tape keeps of a group. A parameter's handle outlasts any tape.
typedef struct group {
    tn_tensor *weight;
    int64_t rows;
} group;

tn_status tn_check_groups(tn_engine *engine, const tn_tensor *x, tn_groups groups) {
    if (!x || !groups.weights || !groups.rows || groups.count < 1)
        return tn_fail(engine->error, "grouped_linear needs rows, and one weight or more");
    int64_t left = x->rank == 2 && x->count ? x->shape[0] : -1;
    for (int64_t i = 0; i < groups.count; i++) {
        const tn_tensor *weight = groups.weights[i];
        if (!weight || weight->rank != 2 || weight->shape[1] != tn_width(x) ||
            weight->shape[0] != groups.weights[0]->shape[0])
            return tn_refuse(engine->error, "grouped_linear: weight %" PRId64 " does not fit %s or the other weights",
                             i, TN_SHAPE(x));
        left = groups.rows[i] >= 0 && groups.rows[i] <= left ? left - groups.rows[i] : -1;
    }
    return left ? tn_refuse(engine->error, "grouped_linear: the groups' rows are not those of %s", TN_SHAPE(x)) : TN_OK;
}

static bool learns(const tn_tensor *weight) {
    const tn_leaf *leaf = tn_leaf_of(weight);
    return leaf && !leaf->frozen;
}

// The forward product of a group whose rows start at `row`, with no output. `x` may be absent.
static tn_matmul_args product_of(tn_engine *engine, const group *it, tn_matrix x, int64_t row) {
    const int64_t outputs = it->weight->shape[0], inputs = it->weight->shape[1];
    tn_matmul_args args = {
        .a = tn_matrix_at(x, row, 0), .b.stride = inputs, .m = it->rows, outputs, inputs, .transpose_b = true};
    (void)tn_bind_weight(engine, it->weight, &args); // `launch` looks at the error
    return args;
}

static tn_status launch(tn_engine *engine, const tn_matmul_args *products, int64_t count) {
    return engine->error->status || !count
               ? engine->error->status
               : TN_LAUNCH(engine->device, grouped_matmul, &(tn_grouped_matmul_args){products, count});
}

static tn_matmul_args aimed_at(tn_matmul_args args, tn_target target, int64_t row) {
    args.out = tn_matrix_at(target.matrix, row, 0);
    if (target.accumulate) args.addend = args.out;
    return args;
}

// The weight of a group with no rows gets zeros, as it would as part of one parameter, so an optimizer still moves it.
// A weight that serves several groups takes their gradients in turn, since one kernel's outputs must not overlap.
static tn_status add_weight_gradients(tn_engine *engine, const group *groups, int64_t count, tn_matrix x,
                                      tn_matrix of_out, tn_matmul_args *products) {
    int64_t made = 0;
    for (int64_t i = 0, row = 0; i < count; row += groups[i++].rows) {
        const tn_link link = {.leaf = tn_leaf_of(groups[i].weight)};
        tn_target target;
        if (!learns(groups[i].weight)) continue;
        if (!groups[i].rows) {
            TN_TRY(tn_gradient_zeroed(engine, link, x.stride, &target.matrix));
            continue;
        }
        TN_TRY(tn_gradient_target(engine, link, x.stride, &target));
        for (int64_t j = 0; j < i; j++)
            if (groups[j].weight == groups[i].weight) {
                TN_TRY(launch(engine, products, made));
                made = 0;
            }
        const tn_matmul_args forward = product_of(engine, &groups[i], x, row);
        products[made++] = aimed_at(tn_weight_gradient_product(&forward, tn_matrix_at(of_out, row, 0)), target, 0);
    }
    return launch(engine, products, made);
}

// The record has what is saved of the input, and the groups.
static tn_status grouped_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const group *groups = tn_data(entry->record.saved[1]);
    const int64_t count = entry->record.args.sizes[0], inputs = groups->weight->shape[1];
    tn_matmul_args *products = tn_scope_allocate(engine, count, sizeof *products);
    if (!products || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_matrix of_out = tn_rows(gradient, groups->weight->shape[0]);
    if (tn_linked(entry->inputs[1])) {
        const tn_tensor *x = tn_saved_input(engine, entry);
        TN_TRY(x ? add_weight_gradients(engine, groups, count, tn_rows(x, inputs), of_out, products)
                 : tn_failure(engine->error));
    }
    if (!tn_linked(entry->inputs[0])) return TN_OK;
    tn_target target;
    int64_t made = 0;
    TN_TRY(tn_gradient_target(engine, entry->inputs[0], inputs, &target));
    for (int64_t i = 0, row = 0; i < count; row += groups[i++].rows) {
        if (!groups[i].rows) continue;
        const tn_matmul_args forward = product_of(engine, &groups[i], (tn_matrix){0}, 0);
        products[made++] = aimed_at(tn_input_gradient_product(&forward, tn_matrix_at(of_out, row, 0)), target, row);
    }
    return launch(engine, products, made);
}

tn_tensor *tn_op_grouped_linear(tn_instance *self, tn_tensor *x, tn_groups given) {
    tn_engine *engine = tn_engine_of(self);
    const int64_t outputs = given.weights[0]->shape[0], bytes = given.count * (int64_t)sizeof(group);
    tn_tensor *a = tn_acquire(engine, x), *kept = a ? tn_host_tensor(engine, TN_U8, 1, &bytes) : NULL;
    tn_tensor *out = kept ? tn_device_tensor(engine, engine->dtype, 2, (int64_t[]){x->shape[0], outputs}) : NULL;
    tn_matmul_args *products = out ? tn_scope_allocate(engine, given.count, sizeof *products) : NULL;
    if (!products) return NULL;
    const tn_tensor *learning = NULL;
    group *groups = tn_data(kept);
    int64_t made = 0;
    for (int64_t i = 0, row = 0; i < given.count; row += groups[i++].rows) {
        groups[i] = (group){given.weights[i], given.rows[i]};
        if (learns(groups[i].weight)) learning = groups[i].weight;
        if (groups[i].rows)
            products[made++] = aimed_at(product_of(engine, &groups[i], tn_rows(a, tn_width(a)), row),
                                        (tn_target){tn_rows(out, outputs), false}, row);
    }
    if (launch(engine, products, made) != TN_OK) return NULL;
    const tn_record record = {
        grouped_backward, {learning ? tn_input_to_save(engine, a, learning) : NULL, kept}, .args.sizes = {given.count}};
    return tn_tape_record(engine, out, &record, x, learning, NULL);
}
