// Phi-3 and Phi-4: Llama with one product for q, k and v, and one for the gate and up. Only a share of each head may
// turn, and what a block adds may be dropped out.
#include <tenter/blocks/decoder_gguf.h>

typedef struct phi3 {
    tn_decoder_model decoder;
    double resid_pdrop;
} phi3;

// Tensor parallelism keeps q, k and v cut only if they are equally wide. Otherwise it gathers them for attention.
static void declare_block(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *block) {
    const tn_decoder_model *model = self->state;
    const int64_t heads = model->num_attention_heads, key_heads = model->num_key_value_heads;
    const int64_t width = model->hidden_size, inner = model->intermediate_size, all = heads + 2 * key_heads;
    block->attention_norm = tn_decoder_declare_norm(self, builder, block->name, "input_layernorm", width);
    block->q = tn_decoder_declare_input(self, builder, block, "self_attn.qkv_proj", 0, all * model->head_dim,
                                        heads == key_heads ? heads : all, heads == key_heads ? 3 : 1);
    block->o = tn_decoder_declare_output(self, builder, block, "self_attn.o_proj", 0, heads * model->head_dim, heads);
    block->mlp_norm = tn_decoder_declare_norm(self, builder, block->name, "post_attention_layernorm", width);
    block->gate = tn_decoder_declare_input(self, builder, block, "mlp.gate_up_proj", 0, 2 * inner, inner, 2);
    block->down = tn_decoder_declare_output(self, builder, block, "mlp.down_proj", 0, inner, inner);
    block->attention.window = model->sliding_window;
}

static tn_tensor *attend(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs, tn_tensor *x) {
    const phi3 *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const int64_t queries = block->attention.heads * model->decoder.head_dim,
                  keys = block->attention.kv_heads * model->decoder.head_dim;
    tn_tensor *all = tn_project(self, x, block->q);
    tn_tensor *q = ops->slice(self, all, 2, 0, queries), *k = ops->slice(self, all, 2, queries, keys);
    x = tn_decoder_attend_to(self, block, inputs, q, k, ops->slice(self, all, 2, queries + keys, keys));
    return ops->dropout(self, x, model->resid_pdrop);
}

static tn_tensor *mlp(tn_instance *self, const tn_decoder_block *block, tn_batch *inputs, tn_tensor *x) {
    const phi3 *model = self->state;
    const tn_ops *ops = tn_get_ops(self);
    const int64_t inner = model->decoder.intermediate_size;
    (void)inputs;
    tn_tensor *both = tn_project(self, x, block->gate), *gate = ops->slice(self, both, 2, 0, inner);
    x = ops->gate(self, gate, ops->slice(self, both, 2, inner, inner), model->decoder.activation);
    return ops->dropout(self, tn_project(self, x, block->down), model->resid_pdrop);
}

// Its first folders called longrope "su" or "yarn". A mapping's partial_rotary_factor comes before the config's own.
static tn_status create(tn_instance *self) {
    static const tn_decoder_family family = {declare_block, 32064, .pad_token_id = "32000", .attend = attend,
                                             .mlp = mlp};
    tn_decoder_model *model = self->state;
    tn_rope_keys *mappings[] = {&model->rope_parameters, &model->rope_scaling};
    for (tn_rope_keys **it = mappings; it < mappings + 2; it++) {
        if ((*it)->type && strcmp((*it)->type, "default") != 0) (*it)->type = "longrope";
        if ((*it)->rope_type && !tn_rope_is(*it, "default")) (*it)->rope_type = "longrope";
        if ((*it)->partial_rotary_factor != 0) model->partial_rotary_factor = (*it)->partial_rotary_factor;
    }
    model->rope_parameters.partial_rotary_factor = model->partial_rotary_factor;
    return tn_decoder_create(self, &family);
}

static tn_status describe_gguf(tn_instance *self, const tn_gguf_builder *gguf) {
    const tn_decoder_model *model = self->state;
    if (model->head_dim * model->num_attention_heads != model->hidden_size)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp needs a head_dim of hidden_size / num_attention_heads");
    tn_gguf_rename(self, gguf, "model.layers.*.self_attn.qkv_proj.*", "blk.*.attn_qkv.*", 0);
    tn_gguf_rename(self, gguf, "model.layers.*.mlp.gate_up_proj.*", "blk.*.ffn_up.*", 0);
    return tn_decoder_describe_gguf(self, gguf, &(tn_gguf_decoder){"phi3", "longrope", .activation = TN_SILU});
}

static const tn_option options[] = {
    TN_DECODER_OPTIONS("3072", "8192", "32", "32", "", "", "4096", "1e-5", "false"),
    TN_DECODER_ACTIVATION_OPTION,
    TN_NUMBER(phi3, resid_pdrop, "0", 0, 1, "dropout on what is added to the residual stream"),
    TN_DECODER_WINDOW_OPTION(""),
    TN_NUMBER(tn_decoder_model, partial_rotary_factor, "1", 1e-6, 1, "the share of a head that turns"),
    TN_DECODER_ROPE_OPTIONS("default|longrope|su|yarn", "4096"),
};
static const tn_model_table model_table = {
    TN_DECODER_TABLE,
    .build = tn_decoder_build,
    .forward = tn_decoder_forward,
    .describe_gguf = describe_gguf,
    .passive_keys = TN_DECODER_KEYS "|embd_pdrop:number|attention_bias:flag",
    .tasks = TN_DECODER_TASKS("Phi3"),
};
static const tn_table *const tables[] = {&model_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "phi3",
    .version = "1.0",
    .summary = "the Phi-3 and Phi-4 language models",
    .state_size = sizeof(phi3),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
    .destroy = tn_decoder_destroy,
};
