// A small causal model that uses attention in whichever of the public ways its options say.
#include <tenter/model.h>

enum { VOCABULARY = 61, HEADS = 4, KV_HEADS = 2, HEAD_SIZE = 6, WIDTH = HEADS * HEAD_SIZE, BLOCKS = 2, LONGEST = 64 };

typedef struct attender {
    const char *positions;
    int64_t window, masked_id, attends_last, packs, max_position_embeddings, original_max_position_embeddings;
    double soft_cap, scale;
    tn_tensor *tokens, *places, *qkv[BLOCKS], *out[BLOCKS], *head;
} attender;

static int uses(const attender *it, const char *positions) { return strcmp(it->positions, positions) == 0; }

static tn_tensor *declare(tn_instance *self, const tn_model_builder *builder, const char *name, int block, int64_t rows,
                          double deviation) {
    const tn_parameter_spec spec = {sizeof spec, {rows, WIDTH}, .deviation = deviation};
    return builder->parameter(self, &spec, "%s.%d.weight", name, block);
}

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    (void)data;
    attender *it = self->state;
    builder->layer(self, "embedding");
    it->tokens = declare(self, builder, "tokens", 0, VOCABULARY, 1);
    it->places = declare(self, builder, "places", 0, LONGEST, 1);
    for (int i = 0; i < BLOCKS; i++) {
        builder->layer(self, "block.%d", i);
        it->qkv[i] = declare(self, builder, "qkv", i, (int64_t)(HEADS + 2 * KV_HEADS) * HEAD_SIZE, 0.25);
        it->out[i] = declare(self, builder, "out", i, WIDTH, 0.5);
    }
    if (!it->attends_last) builder->layer(self, "head");
    it->head = declare(self, builder, "head", 0, VOCABULARY, 1);
    return TN_OK;
}

// As LongRoPE, it picks them by the largest position of the pass.
static tn_tensor *frequencies(tn_instance *self, tn_tensor *positions) {
    const int64_t original = ((const attender *)self->state)->original_max_position_embeddings;
    const int64_t *at = positions ? self->host->read(self, positions, TN_I64) : NULL;
    double factor = 1;
    for (int64_t i = 0; at && original && i < positions->count; i++) factor = at[i] >= original ? 3 : factor;
    tn_tensor *tensor = self->host->new_tensor(self, TN_F32, 1, (int64_t[]){HEAD_SIZE / 2});
    float *values = self->host->edit(self, tensor, TN_F32);
    for (int i = 0; values && i < HEAD_SIZE / 2; i++) values[i] = (float)(1 / factor / (i + 1));
    return tensor;
}

static tn_tensor *alibi(tn_instance *self, tn_tensor *positions) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *slopes = self->host->new_tensor(self, TN_F32, 2, (int64_t[]){HEADS, 1});
    float *values = self->host->edit(self, slopes, TN_F32);
    for (int i = 0; values && i < HEADS; i++) values[i] = 1.0F / (float)(1 << i);
    if (!positions) return NULL;
    tn_tensor *rows = ops->cast(self, positions, TN_F32);
    return ops->multiply(self, ops->reshape(self, rows, 3, (int64_t[]){positions->shape[0], 1, positions->shape[1]}),
                         slopes);
}

// The first token is never masked, so that every query sees a key.
static tn_tensor *mask(tn_instance *self, tn_tensor *ids, tn_tensor *positions) {
    tn_tensor *tensor = self->host->new_tensor(self, TN_I64, 2, ids->shape);
    const int64_t *id = self->host->read(self, ids, TN_I64), *at = self->host->read(self, positions, TN_I64);
    int64_t *kept = self->host->edit(self, tensor, TN_I64);
    for (int64_t i = 0; id && at && kept && i < ids->count; i++)
        kept[i] = !at[i] || id[i] >= ((const attender *)self->state)->masked_id;
    return tensor;
}

static tn_tensor *run_block(tn_instance *self, int64_t block, tn_batch *inputs, tn_tensor *x) {
    const attender *it = self->state;
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *positions =
        uses(it, "rotary") || uses(it, "alibi") ? self->host->field(self, inputs, "position_ids") : NULL;
    const tn_attention how = {
        sizeof how,
        HEADS,
        KV_HEADS,
        1,
        block ? 0 : it->window,
        it->scale,
        .positions = it->packs ? positions : NULL,
        .soft_cap = it->soft_cap,
        .key_bias = uses(it, "alibi") ? alibi(self, positions) : NULL,
        .key_mask = it->masked_id ? mask(self, self->host->field(self, inputs, "input_ids"), positions) : NULL};
    tn_tensor *qkv = ops->linear(self, ops->rms_norm(self, x, ops->full(self, 1, (int64_t[]){WIDTH}, 1), 1e-6),
                                 it->qkv[block], NULL, TN_OUT_IN);
    if (uses(it, "rotary") || uses(it, "counted-rotary"))
        qkv = ops->rotary(self, qkv, frequencies(self, positions), positions);
    return ops->add(self, x,
                    ops->linear(self, ops->attention(self, qkv, NULL, NULL, &how), it->out[block], NULL, TN_OUT_IN));
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const attender *it = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (layer == 0) {
        x = ops->embedding(self, it->tokens, self->host->require(self, inputs, "input_ids"), TN_NO_ROW);
        return x && uses(it, "counted-table") ? ops->add(self, x, ops->slice(self, it->places, 0, 0, x->shape[1])) : x;
    }
    if (layer <= BLOCKS) x = run_block(self, layer - 1, inputs, x);
    return layer + it->attends_last > BLOCKS ? ops->linear(self, x, it->head, NULL, TN_OUT_IN) : x;
}

static const tn_option options[] = {
    TN_TEXT(attender, positions, "rotary", "rotary|alibi|counted-rotary|counted-table",
            "the last two ignore position_ids"),
    TN_INTEGER(attender, window, "0", 0, LONGEST, "of the first block"),
    TN_INTEGER(attender, masked_id, "0", 0, VOCABULARY, "tokens below it are masked"),
    TN_FLAG(attender, attends_last, "false", "the last block and the head are one layer"),
    TN_FLAG(attender, packs, "false", "attention is given the position_ids"),
    TN_INTEGER(attender, max_position_embeddings, "64", 1, 1e6, "the context"),
    TN_INTEGER(attender, original_max_position_embeddings, "", 1, LONGEST, "beyond which the frequencies change"),
    TN_NUMBER(attender, soft_cap, "0", 0, 100, "of the scores"),
    TN_NUMBER(attender, scale, "0", 0, 100, "of the scores"),
};
static const tn_model_table model = {.table = TN_MODEL_TABLE, .build = build, .forward = forward};
static const tn_table *const tables[] = {&model.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "attender",
    .version = "1.0",
    .summary = "uses attention in many ways",
    .state_size = sizeof(attender),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
