// A stranger's model that only has weights, and a GGUF description with each kind of rule that the shipped models do
// not use. The option `flaw` spoils the description.
#include <tenter/model.h>

typedef struct state {
    const char *flaw;
    tn_tensor *table;
} state;

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    (void)data;
    const tn_parameter_spec table = {sizeof table, {256, 32}, .deviation = 1},
                            matrix = {sizeof matrix, {12, 32}, .deviation = 1},
                            vector = {sizeof vector, {12}, .deviation = 1};
    builder->layer(self, "all");
    ((state *)self->state)->table = builder->parameter(self, &table, "table");
    for (int i = 0; i < 3; i++) builder->parameter(self, &matrix, "layers.10.experts.%d.weight", i);
    builder->parameter(self, &matrix, "qkv.weight");
    builder->parameter(self, &vector, "qkv.bias");
    return builder->parameter(self, &vector, "norm") ? TN_OK : TN_FAILED;
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    (void)layer, (void)x;
    tn_tensor *table = ((state *)self->state)->table, *ids = self->host->require(self, inputs, "input_ids");
    const tn_ops *ops = tn_get_ops(self);
    return ops->linear(self, ops->embedding(self, table, ids, TN_NO_ROW), table, NULL, TN_OUT_IN);
}

static int has(tn_instance *self, const char *flaw) { return strcmp(((state *)self->state)->flaw, flaw) == 0; }

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    const int64_t rows[] = {0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, has(self, "rows") ? 12 : 11};
    const tn_gguf_rule qkv = {sizeof qkv, "qkv.*", "attn_qkv.*", TN_GGUF_FP32, .rows = rows, 12},
                       norm = {sizeof norm, "norm", "output_norm.weight", .shift = 1};
    if (!has(self, "nameless")) gguf->architecture(self, "experts");
    gguf->flag(self, "expert_weights_norm", 1);
    if (has(self, "key twice")) gguf->flag(self, "expert_weights_norm", 0);
    tn_gguf_rename(self, gguf, "table", "token_embd.weight", 0);
    tn_gguf_rename(self, gguf, "layers.*.experts.*.weight", "blk.*.ffn_up_exps.weight",
                   has(self, "unstacked") ? 0 : TN_GGUF_STACKED);
    gguf->rule(self, &qkv);
    return has(self, "left out") ? TN_OK : gguf->rule(self, &norm);
}

static const tn_option options[] = {
    TN_TEXT(state, flaw, "none", "none|rows|nameless|key twice|unstacked|left out", "in the GGUF description"),
};
static const tn_model_table model = {
    .table = TN_MODEL_TABLE, .build = build, .forward = forward, .describe_gguf = describe_gguf};
static const tn_table *const tables[] = {&model.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "experts",
    .version = "0.1",
    .state_size = sizeof(state),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
