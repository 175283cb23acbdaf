// A Switch Transformer (Fedus et al., 2021) of one block: each token goes to the one expert that a router picks for it,
// and an extra loss keeps the experts equally busy. That loss is over a micro-batch, so it couples rows.
#include <tenter/model.h>

enum { MOST_EXPERTS = 64 };

typedef struct moe {
    int64_t vocab_size, hidden_size, num_experts;
    double router_aux_loss_coef;
    tn_tensor *embedding, *qkv, *norms[2], *router, *up[MOST_EXPERTS], *down[MOST_EXPERTS], *head;
} moe;

#define MATRIX(rows, columns) (&(tn_parameter_spec){sizeof(tn_parameter_spec), {rows, columns}, .deviation = 0.1})

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    moe *it = self->state;
    const int64_t width = it->hidden_size;
    if (data->channels) return self->host->fail(self, TN_BAD_INPUT, "it takes tokens, not images");
    if (tn_size_vocabulary(self, builder, data, 256, &it->vocab_size) != TN_OK) return TN_BAD_INPUT;
    builder->layer(self, "embedding");
    it->embedding = builder->parameter(self, MATRIX(it->vocab_size, width), "embedding.weight");
    builder->layer(self, "block");
    it->norms[0] = tn_declare_vector(self, builder, "block", "attention_norm", "weight", width, 1);
    it->qkv = builder->parameter(self, MATRIX(3 * width, width), "block.qkv.weight");
    it->norms[1] = tn_declare_vector(self, builder, "block", "router_norm", "weight", width, 1);
    it->router = builder->parameter(self, MATRIX(it->num_experts, width), "block.router.weight");
    for (int expert = 0; expert < it->num_experts; expert++) {
        it->up[expert] = builder->parameter(self, MATRIX(2 * width, width), "block.experts.%d.up.weight", expert);
        it->down[expert] = builder->parameter(self, MATRIX(width, 2 * width), "block.experts.%d.down.weight", expert);
    }
    builder->layer(self, "head");
    it->head = builder->parameter(self, MATRIX(it->vocab_size, width), "head.weight");
    return TN_OK;
}

// Of x [tokens, width]. The choices come to the host, since they decide the shapes of the experts' products.
static tn_tensor *route(tn_instance *self, const moe *it, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    const tn_host *host = self->host;
    tn_tensor *chances = ops->softmax(self, ops->linear(self, x, it->router, NULL, TN_OUT_IN)), *chosen;
    tn_tensor *gates = ops->top_k(self, chances, 1, &chosen);
    if (!gates) return NULL;
    const int64_t tokens = x->shape[0], *choice = host->read(self, chosen, TN_I64);
    tn_tensor *sorted = host->new_tensor(self, TN_I64, 1, &tokens),
              *rows = host->new_tensor(self, TN_I64, 1, &it->num_experts),
              *loads = host->new_tensor(self, TN_F32, 1, &it->num_experts);
    int64_t *next = host->edit(self, sorted, TN_I64), *counts = host->edit(self, rows, TN_I64);
    float *load = host->edit(self, loads, TN_F32);
    for (int64_t expert = 0; choice && next && counts && load && expert < it->num_experts; expert++) {
        for (int64_t token = 0; token < tokens; token++)
            if (choice[token] == expert) *next++ = token, counts[expert]++;
        load[expert] = (float)(counts[expert] * it->num_experts) / (float)tokens;
    }
    tn_tensor *y = ops->grouped_linear(self, ops->embedding(self, x, sorted, TN_NO_ROW), it->up, it->num_experts, rows);
    y = ops->grouped_linear(self, ops->activation(self, y, TN_RELU), it->down, it->num_experts, rows);
    if (self->run->training)
        ops->add_loss(self,
                      ops->scale(self, ops->sum(self, ops->multiply(self, chances, loads)), it->router_aux_loss_coef));
    return ops->multiply(self, ops->scatter_add(self, y, sorted, tokens), gates);
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    const moe *it = self->state;
    if (layer == 0)
        return ops->embedding(self, it->embedding, self->host->require(self, inputs, "input_ids"), TN_NO_ROW);
    if (layer == 2) return ops->linear(self, x, it->head, NULL, TN_OUT_IN);
    const tn_tensor like = *x;
    const tn_attention causal = {sizeof causal, .heads = 2, .causal = 1};
    tn_tensor *qkv = ops->linear(self, ops->rms_norm(self, x, it->norms[0], 1e-6), it->qkv, NULL, TN_OUT_IN);
    x = ops->add(self, x, ops->attention(self, qkv, NULL, NULL, &causal));
    tn_tensor *rows = ops->reshape(self, ops->rms_norm(self, x, it->norms[1], 1e-6), 2,
                                   (int64_t[]){like.count / it->hidden_size, it->hidden_size});
    return ops->add(self, x, ops->reshape(self, route(self, it, rows), like.rank, like.shape));
}

static const tn_option options[] = {
    TN_INTEGER(moe, vocab_size, "", 1, 1e9, "by default the data's"),
    TN_INTEGER(moe, hidden_size, "32", 2, 1e6, "the width"),
    TN_INTEGER(moe, num_experts, "4", 1, MOST_EXPERTS, "how many"),
    TN_NUMBER(moe, router_aux_loss_coef, "0.01", 0, 10, "the weight of the extra loss"),
};
static const tn_model_table model = {.table = TN_MODEL_TABLE, .build = build, .forward = forward};
static const tn_table *const tables[] = {&model.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "switch",
    .version = "1.0",
    .summary = "a sparse mixture of experts",
    .flags = TN_COUPLES_ROWS,
    .state_size = sizeof(moe),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
