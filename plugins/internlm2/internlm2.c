// InternLM2 and 2.5: Llama under other names, with one product for q, k and v.
#include <tenter/blocks/decoder_gguf.h>
#include <tenter/blocks/fused_heads.h>

typedef struct internlm2 {
    tn_decoder_model decoder;
    int64_t bias;
} internlm2;

static tn_fused_heads heads_of(const tn_decoder_model *model) {
    return (tn_fused_heads){model->num_attention_heads, model->num_key_value_heads, model->head_dim};
}

static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const tn_decoder_model *model = self->state;
    const int64_t width = model->hidden_size, inner = model->intermediate_size, parts = model->num_key_value_heads;
    const int64_t biased = ((internlm2 *)self->state)->bias, all = width + 2 * parts * model->head_dim;
    block->attention_norm = tn_decoder_declare_norm(self, builder, block->name, "attention_norm", width);
    block->q = tn_decoder_declare_input(self, builder, block, "attention.wqkv", biased, all, parts, 1);
    block->o = tn_decoder_declare_output(self, builder, block, "attention.wo", biased, width, parts);
    block->mlp_norm = tn_decoder_declare_norm(self, builder, block->name, "ffn_norm", width);
    block->gate = tn_decoder_declare_input(self, builder, block, "feed_forward.w1", 0, inner, inner, 1);
    block->up = tn_decoder_declare_input(self, builder, block, "feed_forward.w3", 0, inner, inner, 1);
    block->down = tn_decoder_declare_output(self, builder, block, "feed_forward.w2", 0, inner, inner);
}

static tn_tensor *attend(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs, tn_tensor *x) {
    tn_tensor *all = tn_project(self, x, block->q), *parts[3];
    for (int i = TN_QUERIES; i <= TN_VALUES; i++) parts[i] = tn_fused_part(self, heads_of(self->state), all, i);
    return tn_decoder_attend_to(self, block, inputs, parts[TN_QUERIES], parts[TN_KEYS], parts[TN_VALUES]);
}

static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block,
                                             103168,
                                             .pad_token_id = "0",
                                             .table_name = "model.tok_embeddings.weight",
                                             .head_name = "output.weight",
                                             .attend = attend};
    const tn_decoder_model *model = self->state;
    if (tn_decoder_create(self, &family) != TN_OK) return TN_BAD_INPUT;
    if (model->head_dim * model->num_attention_heads == model->hidden_size) return TN_OK;
    return self->host->fail(self, TN_BAD_INPUT, "its heads must add up to hidden_size (%lld)",
                            (long long)model->hidden_size);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    static const char *const parts[] = {"blk.*.attn_q.*", "blk.*.attn_k.*", "blk.*.attn_v.*"};
    const tn_fused_heads heads = heads_of(self->state);
    int64_t *rows = self->host->scratch(self, heads.heads * heads.head_size, sizeof *rows);
    for (int part = TN_QUERIES; rows && part <= TN_VALUES; part++) {
        const int64_t count = heads.kv_heads * tn_fused_length(heads, part);
        for (int64_t i = 0; i < count; i++)
            rows[i] = tn_fused_row(heads, part, part == TN_VALUES ? i : tn_gguf_neighbour(i, heads.head_size));
        gguf->rule(self, &(tn_gguf_rule){sizeof(tn_gguf_rule), "model.layers.*.attention.wqkv.*", parts[part],
                                         .rows = rows, count});
    }
    tn_gguf_rename(self, gguf, "model.layers.*.attention_norm.*", "blk.*.attn_norm.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.attention.wo.*", "blk.*.attn_output.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.ffn_norm.*", "blk.*.ffn_norm.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.feed_forward.w1.*", "blk.*.ffn_gate.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.feed_forward.w3.*", "blk.*.ffn_up.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.feed_forward.w2.*", "blk.*.ffn_down.*", 0);
    if (tn_decoder_of(self)->tie_word_embeddings)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp's internlm2 cannot have tie_word_embeddings");
    return tn_decoder_describe_gguf(self, gguf,
                                    &(tn_gguf_decoder){"internlm2", "linear", TN_SILU, .turns_neighbours = 1});
}

static const tn_option options[] = {
    TN_DECODER_OPTIONS("4096", "11008", "32", "32", "", "", "2048", "1e-6", "false"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_FLAG(internlm2, bias, "true", "attention's projections have biases"),
    TN_DECODER_ROPE_OPTIONS("default|linear|dynamic", ""),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_decoder_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS TN_WHOLE_HEADS_KEY "|attn_implementation:text?",
    .tasks = TN_DECODER_TASKS("InternLM2"),
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "internlm2",
    .version = "1.0",
    .summary = "the InternLM2 language model",
    .state_size = sizeof(internlm2),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
