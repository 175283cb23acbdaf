// The parts of a transformer block that are neither products nor element-wise: norm, dropout and attention.
#include <inttypes.h>

#include "host/engine/batch.h"
#include "host/engine/joint.h"
#include "host/engine/kv_cache.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

static tn_status layer_norm_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_layer_norm_args *forward = &entry->record.args.layer_norm;
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    tn_target of[TN_ENTRY_INPUTS];
    for (int i = 0; i < TN_ENTRY_INPUTS; i++)
        TN_TRY(tn_gradient_target(engine, entry->inputs[i], forward->columns, &of[i]));
    const tn_layer_norm_backward_args args = {of[0].matrix,
                                              of[1].matrix,
                                              of[2].matrix,
                                              of[0].accumulate,
                                              of[1].accumulate,
                                              of[2].accumulate,
                                              tn_rows(gradient, forward->columns),
                                              *forward};
    return TN_LAUNCH(engine->device, layer_norm_backward, &args);
}

static tn_tensor *normalize(tn_engine *engine, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon,
                            bool uncentred) {
    if (!(x = tn_operand(engine, x)) || !(weight = tn_operand(engine, weight)) ||
        (bias && !(bias = tn_operand(engine, bias))))
        return NULL;
    const int64_t columns = tn_width(x), rows = x->count / columns;
    if (weight->count != columns || (bias && bias->count != columns))
        return tn_refuse_null(engine->error, "a norm's input %s does not fit its weight %s or its bias", TN_SHAPE(x),
                              TN_SHAPE(weight));
    tn_tensor *statistics = tn_device_vector(engine, TN_F32, 2 * rows);
    tn_tensor *out = statistics ? tn_device_tensor(engine, engine->dtype, x->rank, x->shape) : NULL;
    const tn_layer_norm_args args = {tn_rows(out, columns),
                                     tn_data(statistics),
                                     tn_rows(x, columns),
                                     tn_rows(weight, 0),
                                     tn_rows(bias, 0),
                                     rows,
                                     columns,
                                     (float)epsilon,
                                     uncentred};
    if (!out || TN_LAUNCH(engine->device, layer_norm, &args) != TN_OK) return NULL;
    const tn_record record = {layer_norm_backward, {x, weight, statistics}, .args.layer_norm = args};
    return tn_tape_record(engine, out, &record, x, weight, bias);
}

tn_tensor *tn_op_layer_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias, double epsilon) {
    return normalize(tn_engine_of(self), x, weight, bias, epsilon, false);
}

tn_tensor *tn_op_rms_norm(tn_instance *self, tn_tensor *x, tn_tensor *weight, double epsilon) {
    return normalize(tn_engine_of(self), x, weight, NULL, epsilon, true);
}

// Sets up the caller's next mask, which stays off outside a training pass. A mask is named by who asks for it, in which
// slot and layer, and how many it has asked for there, so running a layer again gives the same ones.
static tn_status draw_mask(tn_instance *self, double probability, const tn_tensor *x, tn_dropout *dropout) {
    tn_caller *caller = tn_caller_of(self);
    tn_engine *engine = caller->engine;
    tn_pass *pass = engine->pass;
    *dropout = (tn_dropout){0};
    if (!(probability >= 0 && probability <= 1))
        return tn_refuse(engine->error, "dropout: %g is not a probability", probability);
    if (probability == 0 || !pass || !pass->training) return TN_OK;
    const int64_t samples = tn_batch_samples(pass->batch);
    if (x->rank < 1 || x->shape[0] != samples)
        return tn_refuse(engine->error, "dropout: %s needs a row for each of %" PRId64 " samples", TN_SHAPE(x),
                         samples);
    if (!pass->sample_keys || pass->sample_keys->count != samples) {
        uint64_t *keys = tn_scope_allocate(engine, samples, sizeof *keys);
        for (int64_t i = 0; keys && i < samples; i++)
            keys[i] = tn_key(pass->key, (uint64_t)tn_batch_id(pass->batch, i));
        if (!tn_hold(&pass->sample_keys, tn_upload(engine, keys, TN_I64, samples))) return tn_failure(engine->error);
    }
    const uint64_t site =
        tn_key(tn_key(tn_key_text(caller->key, caller->slot), (uint64_t)pass->layer), caller->draws++);
    *dropout = (tn_dropout){(float)probability, site, tn_data(pass->sample_keys), 0};
    return TN_OK;
}

static tn_tensor *keys_of(const tn_engine *engine, const tn_dropout *dropout) {
    return dropout->probability > 0 ? engine->pass->sample_keys : NULL;
}

static tn_tensor *apply_mask(tn_engine *engine, tn_tensor *x, tn_dropout_args args) {
    tn_tensor *out = (x = tn_operand(engine, x)) ? tn_device_tensor(engine, x->dtype, x->rank, x->shape) : NULL;
    args.out = tn_rows(out, args.columns);
    args.x = tn_rows(x, args.columns);
    return out && TN_LAUNCH(engine->device, dropout, &args) == TN_OK ? out : NULL;
}

static tn_status dropout_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    return tn_gradient_add(engine, entry->inputs[0], apply_mask(engine, gradient, entry->record.args.dropout));
}

tn_tensor *tn_op_dropout(tn_instance *self, tn_tensor *x, double probability) {
    return x ? tn_drop_rows(self, x, 0, x, probability) : tn_materialize(tn_engine_of(self), x);
}

tn_tensor *tn_drop_rows(tn_instance *self, tn_tensor *x, int64_t first_row, const tn_tensor *whole,
                        double probability) {
    tn_engine *engine = tn_engine_of(self);
    tn_dropout_args args = {.first_row = first_row};
    if (draw_mask(self, probability, whole, &args.dropout) != TN_OK) return NULL;
    if (args.dropout.probability == 0) return x;
    if (!(x = tn_operand(engine, x))) return NULL;
    args.columns = x->rank > 1 ? tn_width(x) : 1;
    args.rows = x->count / args.columns;
    args.positions = whole->count / whole->shape[0] / args.columns;
    const tn_record record = {dropout_backward, {keys_of(engine, &args.dropout)}, .args.dropout = args};
    return tn_tape_record(engine, apply_mask(engine, x, args), &record, x, NULL, NULL);
}

// For q, k and v, or their gradients, that were given side by side as one tensor.
static void split_in_three(const tn_attention_args *args, tn_matrix matrices[3]) {
    matrices[1] = tn_matrix_at(matrices[0], 0, args->heads * args->head_size);
    matrices[2] = tn_matrix_at(matrices[1], 0, args->kv_heads * args->head_size);
}

static tn_status attention_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_attention_args *forward = &entry->record.args.attention;
    const bool apart = entry->record.saved[1];
    const int64_t width = forward->out.stride, kv_width = forward->kv_heads * forward->head_size;
    tn_strided_inputs in = {apart ? 3 : 1,
                            forward->samples * forward->length,
                            {apart ? width : width + 2 * kv_width, kv_width, kv_width},
                            .matrices = {forward->q, forward->k, forward->v}};
    TN_TRY(tn_make_input_gradients(engine, entry, &in));
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    if (!apart) split_in_three(forward, in.matrices);
    const tn_attention_backward_args args = {in.matrices[0], in.matrices[1], in.matrices[2], tn_rows(gradient, width),
                                             *forward};
    TN_TRY(TN_LAUNCH(engine->device, attention_backward, &args));
    for (int i = 0; i < in.count; i++) TN_TRY(tn_gradient_add(engine, entry->inputs[i], in.gradients[i]));
    return TN_OK;
}

// Documents and the window both come down to the first key that each query sees.
static tn_tensor *first_keys(tn_engine *engine, const tn_attention *how, int64_t samples, int64_t length) {
    if (!how->causal || (how->positions && how->positions->count != samples * length))
        return tn_refuse_null(engine->error,
                              "attention: a window or positions need a causal mask, and a position per token");
    const int64_t *positions = how->positions ? tn_read(engine, how->positions, TN_I64) : NULL;
    int32_t *first = tn_scope_allocate(engine, samples * length, sizeof *first);
    for (int64_t i = 0, document = 0; first && i < samples * length; i++) {
        const int64_t t = i % length;
        if (t == 0 || (positions && (uint64_t)positions[i] != (uint64_t)positions[i - 1] + 1)) document = t;
        first[i] = (int32_t)(how->window > 0 ? tn_max(document, t - how->window + 1) : document);
    }
    return tn_upload(engine, first, TN_I32, samples * length);
}

// [samples,heads,length]. A masked key's bias is finite, so that a query that sees none gives no NaN.
static tn_tensor *key_biases(tn_instance *self, const tn_attention *how, const tn_attention_args *args,
                             int64_t first_head) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *bias = how->key_bias ? tn_op_detach(self, tn_op_cast(self, how->key_bias, TN_F32)) : NULL;
    if (bias && bias->rank == 3 && bias->shape[1] > args->heads)
        bias = tn_op_slice(self, bias, 1, first_head, args->heads);
    const int64_t shape[] = {args->samples, args->heads, args->length};
    tn_tensor *all = tn_op_full(self, 3, shape, 0);
    if (how->key_bias) all = tn_op_add(self, all, bias);
    if (how->key_mask) {
        tn_tensor *mask =
            tn_op_reshape(self, tn_op_detach(self, how->key_mask), 3, (int64_t[]){args->samples, 1, args->length});
        all = tn_op_add(self, all, tn_op_scale(self, tn_op_unary(self, mask, TN_MAP_SHIFT, -1), 1e30));
    }
    if (!all || !how->key_bias || all->count == shape[0] * shape[1] * shape[2]) return all;
    return tn_refuse_null(engine->error, "attention: key_bias %s is larger than [B,heads,T]", TN_SHAPE(how->key_bias));
}

static tn_status size_attention(tn_engine *engine, tn_tensor *const in[3], const tn_attention *how,
                                tn_attention_args *args) {
    const int64_t heads = how->heads, kv_heads = how->kv_heads ? how->kv_heads : heads;
    if (heads < 1 || kv_heads < 1 || heads % kv_heads != 0)
        return tn_refuse(engine->error, "attention: %" PRId64 " heads cannot share %" PRId64 " key heads", heads,
                         kv_heads);
    const int64_t parts = in[1] ? heads : heads + 2 * kv_heads, head_size = tn_width(in[0]) / parts;
    const int64_t kv_count = in[0]->count / parts * kv_heads;
    if (in[0]->rank != 3 || tn_width(in[0]) % parts != 0 ||
        (in[1] && (in[1]->count != kv_count || in[2]->count != kv_count)))
        return tn_refuse(engine->error, "attention: q %s does not fit its keys, values and %" PRId64 " heads",
                         TN_SHAPE(in[0]), heads);
    *args = (tn_attention_args){.samples = in[0]->shape[0],
                                .length = in[0]->shape[1],
                                .heads = heads,
                                .kv_heads = kv_heads,
                                .head_size = head_size,
                                .causal = how->causal,
                                .soft_cap = (float)how->soft_cap,
                                .scale = (float)(how->scale != 0 ? how->scale : 1 / sqrt((double)head_size))};
    return TN_OK;
}

// Replaces each input by the owner of its memory.
static tn_status bind_inputs(tn_engine *engine, tn_tensor *in[3], tn_attention_args *args) {
    tn_matrix matrices[3] = {0};
    for (int i = 0; i < 3 && in[i]; i++) {
        const int64_t columns = in[i]->count / (args->samples * args->length);
        const tn_strided operand = tn_strided_operand(engine, in[i], columns);
        if (!(in[i] = operand.owner)) return tn_failure(engine->error);
        matrices[i] = operand.rows;
    }
    if (!in[1]) split_in_three(args, matrices);
    args->q = matrices[0], args->k = matrices[1], args->v = matrices[2];
    return TN_OK;
}

tn_tensor *tn_attend(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how,
                     int64_t first_head) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor *in[3] = {q, k, v}, *first = NULL, *bias = NULL;
    for (int i = 0; i < (k || v ? 3 : 1); i++) // what is pending has that type
        if (!(in[i] && tn_body_of(in[i])->pending) && !(in[i] = tn_operand_as(engine, in[i], engine->dtype)))
            return NULL;
    tn_attention_args args;
    if (size_attention(engine, in, how, &args) != TN_OK || draw_mask(self, how->dropout, in[0], &args.dropout) != TN_OK)
        return NULL;
    if (bind_inputs(engine, in, &args) != TN_OK) return NULL;
    if ((how->positions || how->window > 0) && !(first = first_keys(engine, how, args.samples, args.length)))
        return NULL;
    if ((how->key_bias || how->key_mask) && !(bias = key_biases(self, how, &args, first_head))) return NULL;
    args.key_bias = tn_data(bias);
    const int64_t shape[] = {args.samples, args.length, args.heads * args.head_size};
    tn_tensor *sums = tn_device_vector(engine, TN_F32, args.samples * args.heads * args.length);
    tn_tensor *out = sums ? tn_device_tensor(engine, engine->dtype, 3, shape) : NULL;
    args.out = tn_rows(out, shape[2]);
    args.log_sum_exp = tn_data(sums);
    args.first_key = tn_data(first);
    args.dropout.first_head = first_head;
    tn_kv_cache *cache = tn_kv_cache_of(engine);
    if (!out || (cache ? tn_kv_cache_attend(engine, cache, &args, bias, how->window)
                       : TN_LAUNCH(engine->device, attention, &args)) != TN_OK)
        return NULL;
    const tn_record record = {attention_backward,
                              {in[0], in[1], in[2], out, sums, first, keys_of(engine, &args.dropout), bias},
                              .args.attention = args};
    return tn_tape_record(engine, out, &record, q, k, v);
}
