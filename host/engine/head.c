#include "host/engine/head.h"

#include "host/engine/exchange.h"
#include "host/engine/ops.h"

enum {
    FEWEST_CLASSES = 1024,
    FEWEST_ROWS = 128, // in a chunk, since each reads the weight and its gradient
    ROW_ALIGNMENT = 64 // tensor cores need aligned rows, whatever the size of the vocabulary
};

bool tn_head_is_fusable(const tn_engine *engine, const tn_tensor *logits) {
    return tn_is_pending(engine, tn_local(logits)) && tn_width(logits) >= FEWEST_CLASSES && engine->pass;
}

static struct tn_head chunk_of(struct tn_head head, tn_matrix logits, int64_t row, int64_t rows) {
    head.product.a = tn_matrix_at(head.product.a, row, 0);
    head.product.out = head.loss.logits = logits;
    head.product.m = head.loss.rows = rows;
    head.loss.losses += row;
    head.loss.log_sum_exp += row;
    head.loss.argmax += row;
    head.loss.targets.labels += row * head.loss.targets.per_row;
    head.loss.targets.weights += row * head.loss.targets.per_row;
    return head;
}

static tn_status add_product(tn_device *device, tn_matmul_args args, tn_matrix out, bool accumulate) {
    if (!out.data) return TN_OK;
    args.out = (tn_matrix){out.data, out.dtype, args.n};
    if (accumulate) args.addend = args.out;
    return TN_LAUNCH(device, matmul, &args);
}

// The logits' gradient takes their place. A cap's derivative needs both at once, so the gradient then starts in
// `spare`.
static tn_status turn_into_gradient(tn_device *device, const struct tn_head *chunk, tn_matrix spare, const float *seed,
                                    bool with_losses) {
    const tn_matrix logits = chunk->product.out;
    const tn_cross_entropy_backward_args loss = {spare.data ? spare : logits, seed, chunk->loss, with_losses};
    const tn_map_args cap = {logits,
                             spare,
                             logits,
                             chunk->product.m,
                             chunk->product.n,
                             TN_MAP_SOFT_CAP_GRADIENT,
                             .factor = chunk->temperature ? chunk->soft_cap / chunk->temperature : chunk->soft_cap};
    TN_TRY(TN_LAUNCH(device, cross_entropy_backward, &loss));
    return spare.data ? TN_LAUNCH(device, map, &cap) : TN_OK;
}

// `of` is where the gradients of the input, the weight and the bias go.
static tn_status add_gradients(tn_device *device, const struct tn_head *chunk, int64_t row, const tn_target of[3]) {
    const tn_matmul_args *product = &chunk->product;
    const tn_matrix logits = product->out;
    TN_TRY(add_product(device, tn_input_gradient_product(product, logits), tn_matrix_at(of[0].matrix, row, 0),
                       of[0].accumulate));
    TN_TRY(add_product(device, tn_weight_gradient_product(product, logits), of[1].matrix, of[1].accumulate || row > 0));
    const tn_sum_rows_args bias = {of[2].matrix, logits, product->m, product->n, of[2].accumulate || row > 0};
    return bias.out.data ? TN_LAUNCH(device, sum_rows, &bias) : TN_OK;
}

tn_status tn_sum_logits(tn_engine *engine, const tn_cross_entropy_args *loss, tn_logit_sums sums) {
    tn_device *device = engine->device;
    const int64_t rows = loss->rows, classes = loss->classes;
    if (sums.plain)
        TN_TRY(TN_LAUNCH(device, row_sum, &(tn_row_sum_args){{sums.plain, TN_F32, 1}, loss->logits, rows, classes}));
    if (!sums.expected) return TN_OK;
    const tn_tensor like = {TN_F32, 2, .shape = {rows, classes}};
    tn_tensor *ones =
        tn_expand(engine, tn_upload(engine, &(float){1}, TN_F32, 1), &(tn_tensor){TN_F32, 1, rows, {rows}});
    const tn_matrix terms = tn_rows(tn_scaled_softmax(engine, *loss, &like, TN_F32, ones), classes);
    if (!terms.data) return tn_failure(engine->error);
    TN_TRY(
        TN_LAUNCH(device, map, &(tn_map_args){terms, terms, loss->logits, rows, classes, .function = TN_MAP_MULTIPLY}));
    return TN_LAUNCH(device, row_sum, &(tn_row_sum_args){{sums.expected, TN_F32, 1}, terms, rows, classes});
}

static tn_status make_logits(tn_device *device, const struct tn_head *chunk) {
    const tn_matmul_args *product = &chunk->product;
    TN_TRY(tn_run_product(device, product, chunk->soft_cap));
    if (!chunk->temperature) return TN_OK;
    const tn_map_args divide = {product->out, product->out, .rows = product->m,
                                product->n,   TN_MAP_SCALE, .factor = 1 / chunk->temperature};
    return TN_LAUNCH(device, map, &divide);
}

// With a seed, it also adds that many times the gradients.
static tn_status run_chunks(tn_engine *engine, const tn_entry *entry, const struct tn_head *head, const tn_tensor *seed,
                            tn_logit_sums sums) {
    tn_device *device = engine->device;
    // An odd multiple, or the rows of a vocabulary like 49,152 would all compete for the same few sets of a cache.
    const int64_t rows = head->product.m, stride = tn_round_up(head->product.n, ROW_ALIGNMENT) | ROW_ALIGNMENT;
    // The ranks that share the classes must agree on the chunks.
    const int64_t sharing = head->loss.other_classes ? engine->groups[TN_TENSOR_GROUP]->size : 1;
    const int64_t width = tn_round_up(tn_divide_up(head->product.n + head->loss.other_classes, sharing), ROW_ALIGNMENT);
    const int64_t most = tn_max(device->logits_bytes / (width * (engine->dtype == TN_F32 ? 4 : 2)), FEWEST_ROWS);
    const int64_t height = tn_min(tn_round_up(tn_divide_up(rows, tn_divide_up(rows, most)), 8), rows);
    const tn_matrix logits = tn_rows(tn_device_vector(engine, engine->dtype, height * stride), stride);
    const tn_matrix spare =
        tn_rows(seed && head->soft_cap != 0 ? tn_device_vector(engine, engine->dtype, height * stride) : NULL, stride);
    if (engine->error->status != TN_OK) return tn_failure(engine->error);
    tn_target of[TN_ENTRY_INPUTS];
    for (int i = 0; i < TN_ENTRY_INPUTS && seed; i++)
        TN_TRY(tn_gradient_target(engine, entry->inputs[i], head->product.k, &of[i]));
    // One kernel gives the losses and the gradient, unless something must come between the two.
    const bool at_once = seed && !head->loss.other_classes && !sums.plain && !sums.expected;
    for (int64_t row = 0; row < rows; row += height) {
        const struct tn_head chunk = chunk_of(*head, logits, row, tn_min(height, rows - row));
        const tn_logit_sums own = {sums.plain ? sums.plain + row : NULL, sums.expected ? sums.expected + row : NULL};
        TN_TRY(make_logits(device, &chunk));
        if (!at_once) TN_TRY(tn_run_losses(engine, &chunk.loss));
        TN_TRY(TN_SCOPED(engine, tn_sum_logits(engine, &chunk.loss, own)));
        if (!seed) continue;
        TN_TRY(turn_into_gradient(device, &chunk, spare, tn_data(seed), at_once));
        TN_TRY(add_gradients(device, &chunk, row, of));
    }
    return TN_OK;
}

// Makes the logits again, and adds `seed` times the gradients.
static tn_status run_again(tn_engine *engine, const tn_entry *entry, struct tn_head head, const tn_tensor *seed) {
    (void)tn_bind_weight(engine, entry->record.saved[1], &head.product); // the error is checked below
    head.loss.losses = tn_data(tn_device_vector(engine, TN_F32, head.loss.rows));
    head.loss.log_sum_exp = tn_data(tn_device_vector(engine, TN_F32, head.loss.rows));
    head.loss.argmax = tn_data(tn_device_vector(engine, TN_I32, head.loss.rows));
    return engine->error->status == TN_OK ? run_chunks(engine, entry, &head, seed, (tn_logit_sums){0})
                                          : tn_failure(engine->error);
}

static tn_status correct(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *assumed = engine->pass->seed;
    if (gradient == assumed) return TN_OK;
    tn_tensor *difference = tn_rescaled(engine, assumed, TN_F32, -1);
    if (gradient) difference = tn_map(engine, TN_F32, difference, gradient, (tn_map_args){.function = TN_MAP_ADD});
    return run_again(engine, entry, entry->record.args.head, difference);
}

tn_tensor *tn_weights_for_rows(tn_engine *engine, tn_tensor *weights, tn_tensor *gradient) {
    return tn_rescaled(engine, tn_map(engine, TN_F32, weights, gradient, (tn_map_args){.function = TN_MAP_MULTIPLY}),
                       TN_F32, -1);
}

static tn_status rows_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    struct tn_head head = entry->record.args.head;
    head.loss.targets.weights = tn_data(tn_weights_for_rows(engine, entry->record.saved[4], gradient));
    return run_again(engine, entry, head,
                     tn_upload(engine, &(float){head.temperature ? 1 / head.temperature : 1}, TN_F32, 1));
}

// For logits that something other than a loss has used. They were not kept, so this makes them again.
static tn_status capped_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    struct tn_head head = entry->record.args.head;
    tn_tensor *logits = tn_device_vector(engine, entry->dtype, entry->count);
    if (!logits || !tn_bind_weight(engine, entry->record.saved[1], &head.product)) return tn_failure(engine->error);
    head.product.out = tn_rows(logits, head.product.n);
    TN_TRY(tn_run_product(engine->device, &head.product, head.soft_cap));
    const tn_map_args cap = {.function = TN_MAP_SOFT_CAP_GRADIENT, .factor = head.soft_cap};
    return tn_gradient_add(engine, entry->inputs[0], tn_map(engine, entry->dtype, gradient, logits, cap));
}

tn_tensor *tn_head_cap(tn_engine *engine, const tn_tensor *logits, float soft_cap) {
    const tn_body *body = tn_body_of(logits);
    tn_tensor *const *operands = body->pending->operands;
    tn_tensor *out = tn_defer_product(engine, logits->rank, logits->shape, &body->pending->args, operands[0],
                                      operands[1], operands[2]);
    if (out) tn_body_of(out)->pending->soft_cap = soft_cap;
    const bool recorded = engine->tape && body->link.tape == engine->tape->id;
    const tn_record record = {
        capped_backward,
        {operands[0], recorded ? tn_tape_entry(engine, body->link)->record.saved[1] : operands[1], operands[2]},
        .args.head = {body->pending->args, .soft_cap = soft_cap}};
    return tn_tape_record(engine, out, &record, logits, NULL, NULL);
}

// The entry takes the place of the product's own.
static tn_status run(tn_engine *engine, tn_tensor *out, const tn_tensor *logits, const tn_cross_entropy_args *loss,
                     tn_tensor *labels, tn_tensor *weights, bool by_rows, float temperature, tn_logit_sums sums) {
    const tn_body *body = tn_body_of(logits);
    tn_tensor *const *operands = body->pending->operands;
    tn_entry entry = {.record = {by_rows ? rows_backward : correct,
                                 {operands[0], operands[1], operands[2], labels, weights},
                                 .args.head = {body->pending->args, *loss, temperature, body->pending->soft_cap},
                                 .unconditional = !by_rows}};
    if (!engine->tape || body->link.tape != engine->tape->id)
        return run_chunks(engine, &entry, &entry.record.args.head, NULL, sums);
    const tn_entry *linear = &engine->tape->entries[body->link.entry];
    if (linear->record.backward == capped_backward) linear = tn_tape_entry(engine, linear->inputs[0]);
    memcpy(entry.inputs, linear->inputs, sizeof entry.inputs);
    entry.record.saved[1] = linear->record.saved[1];
    TN_TRY(run_chunks(engine, &entry, &entry.record.args.head, by_rows ? NULL : engine->pass->seed, sums));
    return tn_tape_append(engine, out, entry) ? TN_OK : tn_failure(engine->error);
}

tn_status tn_head_run(tn_engine *engine, tn_tensor *sum, const tn_tensor *logits, const tn_cross_entropy_args *loss,
                      tn_tensor *labels, tn_tensor *weights) {
    return run(engine, sum, logits, loss, labels, weights, false, 0, (tn_logit_sums){0});
}

tn_status tn_head_run_rows(tn_engine *engine, tn_tensor *rows, const tn_tensor *logits,
                           const tn_cross_entropy_args *loss, tn_tensor *labels, tn_tensor *weights, float temperature,
                           tn_logit_sums sums) {
    return run(engine, rows, logits, loss, labels, weights, true, temperature, sums);
}
