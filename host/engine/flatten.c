#include "host/engine/flatten.h"

#include "host/base/words.h"
#include "host/engine/exchange.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

typedef struct flattening {
    const int64_t *ids, *labels; // [sequences,width]
    int64_t sequences, width;

    int64_t *lengths, *shared; // of each sequence: what is kept of it, and what the one before has of that
    int64_t longest, tokens, labelled;
} flattening;

static void measure(flattening *it, tn_kept_tokens kept) {
    for (int64_t row = 0; row < it->sequences; row++) {
        const int64_t *ids = it->ids + row * it->width, *labels = it->labels + row * it->width;
        int64_t length = kept == TN_PADDING_TOO ? it->width : kept == TN_ALL_TOKENS ? it->lengths[row] : 1, shared = 0;
        for (int64_t at = 0; at < it->width; at++)
            if (labels[at] != TN_IGNORED_LABEL) it->labelled++, length = tn_max(length, at + 1);
        while (kept == TN_DISTINCT_TOKENS && row && shared < tn_min(length, it->lengths[row - 1]) &&
               ids[shared] == ids[shared - it->width])
            shared++;
        it->lengths[row] = length;
        it->shared[row] = shared;
        it->longest = tn_max(it->longest, length);
        it->tokens += length - shared;
    }
}

// Gives its values, which start at zero.
static int64_t *add_field(tn_engine *engine, tn_batch *batch, const char *name, int32_t rank, const int64_t *shape) {
    tn_tensor *field = tn_host_tensor(engine, TN_I64, rank, shape);
    return field && tn_batch_set_field(engine, batch, name, field) == TN_OK ? tn_data(field) : NULL;
}

static tn_status lay_out(tn_engine *engine, tn_batch *to, const flattening *it, const tn_tensor *given) {
    const int64_t by_token[] = {1, it->tokens}, by_label[] = {1, tn_max(it->labelled, 1)};
    int64_t *ids = add_field(engine, to, "input_ids", 2, by_token),
            *positions = add_field(engine, to, "position_ids", 2, by_token),
            *places = add_field(engine, to, "sequence_tokens", 3, (int64_t[]){1, it->sequences, it->longest}),
            *labels = add_field(engine, to, "labels", 2, by_label),
            *kept = add_field(engine, to, "logits_to_keep", 2, by_label),
            *owners = add_field(engine, to, "label_sequences", 2, by_label),
            *counts =
                add_field(engine, to, "label_counts", given->rank, (int64_t[]){1, given->shape[0], given->shape[1]});
    if (!ids || !positions || !places || !labels || !kept || !owners || !counts) return tn_failure(engine->error);
    labels[0] = TN_IGNORED_LABEL;
    for (int64_t row = 0, token = 0; row < it->sequences; row++, places += it->longest) {
        for (int64_t at = it->lengths[row]; at < it->longest; at++) places[at] = it->tokens;
        for (int64_t at = 0, from = row * it->width; at < it->lengths[row]; at++, from++) {
            places[at] = at < it->shared[row] ? places[at - it->longest] : token++;
            ids[places[at]] = it->ids[from];
            positions[places[at]] = at;
            if (it->labels[from] == TN_IGNORED_LABEL) continue;
            *labels++ = it->labels[from];
            *kept++ = places[at];
            *owners++ = row;
            counts[row]++;
        }
    }
    return TN_OK;
}

static tn_status keep_others(tn_engine *engine, tn_batch *to, const tn_batch *from, const tn_tensor *ids) {
    for (const tn_field *field = from->fields; field < from->fields + from->field_count; field++) {
        if (tn_word_in(field->name, "input_ids|labels|attention_mask")) continue;
        if (tn_is_per_token(field->tensor, ids) || field->tensor->rank == TN_MAX_RANK ||
            tn_batch_field(to, field->name))
            return tn_refuse(engine->error,
                             "the criterion scores whole sequences, and cannot follow the batch's field %s; turn off "
                             "packing, or the hook that adds it",
                             field->name);
        tn_tensor *view = tn_view(engine, field->tensor);
        if (!view) return TN_FAILED;
        memmove(view->shape + 1, view->shape, (size_t)view->rank++ * sizeof *view->shape);
        view->shape[0] = 1;
        TN_TRY(tn_batch_set_field(engine, to, field->name, view));
    }
    return TN_OK;
}

tn_status tn_batch_flatten(tn_engine *engine, tn_batch *to, const tn_batch *from, tn_kept_tokens kept) {
    tn_tensor *ids = tn_batch_require(engine, from, "input_ids"), *labels = tn_batch_require(engine, from, "labels");
    if (!ids || !labels) return TN_BAD_INPUT;
    if (ids->rank < 2 || ids->rank > 3 || !ids->count || labels->rank != ids->rank || !tn_is_per_token(labels, ids))
        return tn_refuse(engine->error,
                         "the criterion scores whole sequences, so it needs a label for each of input_ids %s, not %s",
                         TN_SHAPE(ids), TN_SHAPE(labels));
    flattening it = {tn_read(engine, ids, TN_I64), tn_read(engine, labels, TN_I64), ids->count / tn_width(ids),
                     .width = tn_width(ids)};
    it.lengths = tn_sequence_lengths(engine, from);
    it.shared = tn_scope_allocate(engine, it.sequences, sizeof *it.shared);
    if (!it.ids || !it.labels || !it.lengths || !it.shared) return tn_failure(engine->error);
    measure(&it, kept);
    TN_TRY(lay_out(engine, to, &it, ids));
    return keep_others(engine, to, from, ids);
}

bool tn_pass_is_flattened(const tn_engine *engine) {
    return engine->pass && tn_batch_field(engine->pass->batch, "sequence_tokens");
}

// The rows of x [...,C] at `places`. One past the last stands for a row of zeros.
static tn_tensor *rows_at(tn_instance *self, tn_tensor *x, tn_tensor *places) {
    const int64_t rows = x ? x->count / tn_width(x) : 0;
    return x ? tn_embed_rows(self, tn_op_reshape(self, x, 2, (int64_t[]){rows, tn_width(x)}), 0, rows + 1, places,
                             TN_NO_ROW)
             : NULL;
}

// A bias or a mask, from [1,H,N] to [R,H,T]. Padding takes the first token's, which no token sees there.
static tn_tensor *keys_by_sequence(tn_instance *self, tn_tensor *bias, const tn_tensor *sequences,
                                   const int32_t *places) {
    const int64_t tokens = tn_width(bias), shape[] = {bias->count / tokens, sequences->shape[0], sequences->shape[1]};
    tn_tensor *indices = tn_host_tensor(tn_engine_of(self), TN_I32, 2, (int64_t[]){shape[0], sequences->count});
    for (int64_t i = 0; indices && i < indices->count; i++)
        ((int32_t *)tn_data(indices))[i] = (int32_t)(places[i % sequences->count] % tokens);
    return tn_op_permute(self, tn_op_reshape(self, tn_op_take(self, bias, indices), 3, shape), (int32_t[]){1, 0, 2});
}

static tn_tensor *refuse_head(tn_engine *engine) {
    return tn_refuse_null(engine->error, "the criterion needs a model whose head is a layer of its own");
}

tn_tensor *tn_attend_flattened(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v, const tn_attention *how,
                               int64_t first_head) {
    tn_engine *engine = tn_engine_of(self);
    const tn_tensor *field = tn_batch_field(engine->pass->batch, "sequence_tokens");
    if (!q) return tn_materialize(engine, q);
    if (engine->pass->head_layer && engine->pass->layer == engine->pass->head_layer) return refuse_head(engine);
    if (!how->causal || !how->positions || q->rank != 3 || q->shape[0] != 1 || field->rank != 3)
        return tn_refuse_null(engine->error, "the criterion needs a causal language model that gives attention the "
                                             "batch's position_ids");
    tn_tensor *sequences = tn_op_reshape(self, (tn_tensor *)field, 2, field->shape + 1);
    const int32_t *places = tn_checked_ids(engine, sequences, q->shape[1] + 1, false, "place");
    tn_tensor *firsts = places ? tn_host_tensor(engine, TN_I32, 2, q->shape) : NULL;
    if (!firsts) return NULL;
    for (int64_t i = sequences->count - 1; i >= 0; i--)
        if (places[i] < firsts->count) ((int32_t *)tn_data(firsts))[places[i]] = (int32_t)i;
    tn_attention by_sequence = *how;
    by_sequence.positions = NULL;
    if (how->key_bias && tn_width(how->key_bias) > 1)
        by_sequence.key_bias = keys_by_sequence(self, how->key_bias, sequences, places);
    if (how->key_mask) by_sequence.key_mask = keys_by_sequence(self, how->key_mask, sequences, places);
    tn_tensor *in[] = {q, k, v};
    for (int i = 0; i < 3; i++) in[i] = rows_at(self, in[i], sequences);
    if (engine->error->status != TN_OK) return NULL;
    return rows_at(self, tn_attend(self, in[0], in[1], in[2], &by_sequence, first_head), firsts);
}

tn_tensor *tn_keep_labelled(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    if (!x) return refuse_head(engine);
    engine->pass->head_layer = engine->pass->layer;
    return rows_at(self, tn_whole(engine, x), tn_batch_require(engine, engine->pass->batch, "logits_to_keep"));
}
