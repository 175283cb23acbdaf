// A model whose blocks each ask for three products of one input, and then use them in a different awkward way.
#include <tenter/model.h>

enum { VOCABULARY = 23, HEADS = 2, WIDTH = 16 };
enum { PLAIN, REUSED, TWICE, TURNED_LATE, DETACHED, UNUSED, TIED, RESHAPED, FOURTH, BLOCKS };

typedef struct tangler {
    tn_tensor *tokens, *weights[BLOCKS][3], *biases[BLOCKS][3];
} tangler;

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    (void)data;
    tangler *it = self->state;
    const tn_parameter_spec table = {sizeof table, {VOCABULARY, WIDTH}, .deviation = 0.5},
                            weight = {sizeof weight, {WIDTH, WIDTH}, .deviation = 0.15},
                            bias = {sizeof bias, {WIDTH}, .deviation = 0.2};
    builder->layer(self, "embedding");
    it->tokens = builder->parameter(self, &table, "tokens");
    for (int i = 0; i < BLOCKS; i++) {
        builder->layer(self, "block.%d", i);
        for (int j = 0; j < 3; j++) {
            it->weights[i][j] = builder->parameter(self, &weight, "%d.%d.weight", i, j);
            if (i % 2 == 0) it->biases[i][j] = builder->parameter(self, &bias, "%d.%d.bias", i, j);
        }
    }
    builder->layer(self, "head");
    return builder->share(self, it->tokens) ? TN_OK : TN_FAILED;
}

static tn_tensor *project(tn_instance *self, tn_tensor *x, int64_t block, int which) {
    const tangler *it = self->state;
    return tn_get_ops(self)->linear(self, x, it->weights[block][which], it->biases[block][which], TN_OUT_IN);
}

static tn_tensor *turn(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    return ops->rotary(self, x, ops->full(self, 1, (int64_t[]){WIDTH / HEADS / 2}, 0.7), NULL);
}

static tn_tensor *attend(tn_instance *self, tn_tensor *q, tn_tensor *k, tn_tensor *v) {
    return tn_get_ops(self)->attention(self, q, k, v, &(tn_attention){sizeof(tn_attention), HEADS, .causal = 1});
}

static tn_tensor *run_block(tn_instance *self, int64_t block, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *q = project(self, x, block, 0), *k = project(self, x, block, block == TIED ? 0 : 1);
    tn_tensor *v = project(self, block == DETACHED ? ops->detach(self, x) : x, block, 2), *first;
    switch (block) {
    case REUSED: first = attend(self, turn(self, q), k, v); return ops->add(self, first, q);
    case TWICE: first = attend(self, q, k, k); return ops->multiply(self, first, v);
    case TURNED_LATE: first = attend(self, q, k, v); return ops->add(self, first, turn(self, k));
    case UNUSED: return ops->gate(self, q, k, TN_SILU);
    case RESHAPED: first = turn(self, turn(self, q)); return attend(self, first, ops->reshape(self, k, 3, x->shape), v);
    case FOURTH: first = project(self, x, block, 1); return ops->gate(self, attend(self, v, q, k), first, TN_GELU);
    default: first = turn(self, q); return attend(self, first, turn(self, k), v);
    }
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const tangler *it = self->state;
    const tn_ops *ops = tn_get_ops(self);
    if (layer == 0) return ops->embedding(self, it->tokens, self->host->require(self, inputs, "input_ids"), TN_NO_ROW);
    if (layer > BLOCKS) return ops->linear(self, x, it->tokens, NULL, TN_OUT_IN);
    tn_tensor *normed = ops->rms_norm(self, x, ops->full(self, 1, (int64_t[]){WIDTH}, 1), 1e-6);
    return normed ? ops->add(self, x, run_block(self, layer - 1, normed)) : NULL;
}

static const tn_model_table model = {.table = TN_MODEL_TABLE, .build = build, .forward = forward};
static const tn_table *const tables[] = {&model.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI, .name = "tangler", .state_size = sizeof(tangler), .tables = TN_ARRAY(tables)};
