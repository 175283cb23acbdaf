// A mixture of experts, in place of the MLP of decoder.h. A router picks some experts for each token, and no token is
// dropped: the tokens are sorted by expert, and each expert's run of them is one group of a grouped product.
//
// The plugin's state starts with a tn_mixture_model, its blocks are tn_mixture_blocks, and it exports a step table with
// tn_mixture_after_criterion, which logs the experts' load and adds the loss that evens it out.
#ifndef TENTER_BLOCKS_EXPERTS_H
#define TENTER_BLOCKS_EXPERTS_H

#include "aliases.h"
#include "decoder_gguf.h"

typedef struct tn_mixture_model {
    tn_decoder_model decoder;
    int64_t num_experts, num_local_experts, num_experts_per_tok, output_router_logits;
    double router_aux_loss_coef;

    int64_t norm_topk_prob; // the chosen experts' weights add up to 1
    int64_t balances;       // the router's loss counts
    int64_t sparse_blocks;
} tn_mixture_model;

enum { TN_EXPERT_GATE, TN_EXPERT_UP, TN_EXPERT_DOWN, TN_EXPERT_MATRICES };

typedef struct tn_mixture_block {
    tn_decoder_block common;
    tn_tensor *router;                       // NULL if the block has an ordinary MLP
    tn_tensor **experts[TN_EXPERT_MATRICES]; // each by expert
} tn_mixture_block;

#define TN_MIXTURE_OPTIONS(chosen)                                                                           \
    TN_INTEGER(tn_mixture_model, num_experts, "", 1, 1e5, "in each block; by default the family's"),         \
        TN_INTEGER(tn_mixture_model, num_local_experts, "", 1, 1e5, "another name for that"),                \
        TN_INTEGER(tn_mixture_model, num_experts_per_tok, chosen, 1, 1e5, "how many each token goes to"),    \
        TN_FLAG(tn_mixture_model, output_router_logits, "false", "adds the loss that evens out their load"), \
        TN_NUMBER(tn_mixture_model, router_aux_loss_coef, "0.001", 0, INFINITY, "the weight of that loss")

static inline tn_mixture_model *tn_mixture_of(tn_instance *self) { return (tn_mixture_model *)self->state; }

// In `create`, in place of tn_decoder_create. `experts` is the family's default number.
static inline tn_status tn_mixture_create(tn_instance *self, const tn_decoder_family *family, int64_t experts) {
    tn_mixture_model *model = tn_mixture_of(self);
    if (tn_merge_alias(self, "num_experts", &model->num_experts, "num_local_experts", model->num_local_experts,
                       experts))
        return TN_BAD_INPUT;
    model->num_local_experts = model->num_experts;
    if (model->num_experts_per_tok > model->num_experts)
        return self->host->fail(self, TN_BAD_INPUT, "num_experts_per_tok is %lld, and there are %lld experts",
                                (long long)model->num_experts_per_tok, (long long)model->num_experts);
    return tn_decoder_create(self, family);
}

// As in transformers, only a language model has the router's loss.
static inline tn_status tn_mixture_build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    tn_mixture_model *model = tn_mixture_of(self);
    const tn_status status = tn_decoder_build(self, builder, data);
    model->balances = model->output_router_logits && model->router_aux_loss_coef > 0 && model->decoder.tokens.head;
    if (self->run->training && !model->output_router_logits && model->decoder.tokens.head)
        self->host->log(self, TN_INFO, "no loss evens out the experts' load; output_router_logits: true adds one");
    return status == TN_OK && model->balances ? builder->couple_rows(self) : status;
}

// The router is `module`.gate, and expert i has `module`.experts.i. with each of the names.
static inline void tn_declare_experts(tn_instance *self, const tn_model_builder *builder, tn_decoder_block *common,
                                      const char *module, const char *const names[TN_EXPERT_MATRICES], int64_t inner) {
    tn_mixture_model *model = tn_mixture_of(self);
    tn_mixture_block *block = (tn_mixture_block *)common;
    const int64_t width = model->decoder.hidden_size, count = model->num_experts;
    const tn_parameter_spec router = {
        sizeof router, {count, width}, .deviation = model->decoder.initializer_range, .flags = TN_UNQUANTIZED};
    const tn_parameter_spec in = {sizeof in, {inner, width}, 0, router.deviation, router.flags, .cut = {0, inner, 1}},
                            out = {sizeof out, {width, inner}, 0, router.deviation, router.flags, .cut = {1, inner, 1}};
    tn_tensor **all = (tn_tensor **)self->host->allocate(self, TN_EXPERT_MATRICES * count, sizeof(void *));
    block->router = builder->parameter(self, &router, "%s.%s.gate.weight", common->name, module);
    for (int64_t i = 0; all && i < count; i++)
        for (int matrix = 0; matrix < TN_EXPERT_MATRICES; matrix++) {
            block->experts[matrix] = all + matrix * count;
            block->experts[matrix][i] =
                builder->parameter(self, matrix == TN_EXPERT_DOWN ? &out : &in, "%s.%s.experts.%d.%s.weight",
                                   common->name, module, (int)i, names[matrix]);
        }
    model->sparse_blocks++;
}

// ---- The experts' load. Each block adds these to the pass's total, and then each expert's picks and, if the loss
// needs them, its summed probabilities. Padding does not count. ----
enum { TN_LOAD_TOKENS, TN_LOAD_MOST, TN_LOAD_LEAST, TN_LOAD_PICKS };

// `picks` are [tokens,num_experts_per_tok], and `chances` [tokens,num_experts].
static inline void tn_mixture_count_load(tn_instance *self, tn_batch *inputs, const int32_t *picks,
                                         tn_tensor *chances) {
    const tn_mixture_model *model = tn_mixture_of(self);
    const tn_ops *ops = tn_get_ops(self);
    const int64_t tokens = chances->shape[0], experts = model->num_experts, each = model->num_experts_per_tok;
    tn_tensor *mask = self->host->field(self, inputs, "attention_mask");
    if (mask && mask->count != tokens) mask = NULL;
    const float *counts = mask ? (const float *)self->host->read(self, mask, TN_F32) : NULL;
    tn_tensor *term = self->host->new_tensor(self, TN_F32, 2, (int64_t[]){1, TN_LOAD_PICKS + experts});
    float *load = (float *)self->host->edit(self, term, TN_F32), counted = 0;
    if (!load) return;
    for (int64_t i = 0; i < tokens; i++) counted += counts ? counts[i] : 1;
    for (int64_t i = 0; i < tokens * each; i++) load[TN_LOAD_PICKS + picks[i]] += counts ? counts[i / each] : 1;
    load[TN_LOAD_TOKENS] = fmaxf(counted, 1);
    load[TN_LOAD_LEAST] = INFINITY;
    for (int64_t i = 0; i < experts; i++) {
        const float share = load[TN_LOAD_PICKS + i] * (float)experts / (load[TN_LOAD_TOKENS] * (float)each);
        load[TN_LOAD_MOST] = fmaxf(load[TN_LOAD_MOST], share);
        load[TN_LOAD_LEAST] = fminf(load[TN_LOAD_LEAST], share);
    }
    if (model->balances && mask)
        chances = ops->multiply(self, chances, ops->reshape(self, mask, 2, (int64_t[]){tokens, 1}));
    ops->add_to_total(self, model->balances ? ops->concat(self, term, ops->sum_along(self, chances, 0), 1) : term);
}

// transformers' loss is the experts' number times the sum of each one's picks times its probability, both as means over
// the tokens of all blocks together. It is a mean already, so it is weighted as the criterion's sum will be divided.
static inline tn_status tn_mixture_after_criterion(tn_instance *self, tn_loss *loss) {
    const tn_mixture_model *model = tn_mixture_of(self);
    const tn_ops *ops = tn_get_ops(self);
    const int64_t experts = model->num_experts;
    const double blocks = (double)model->sparse_blocks;
    tn_tensor *total = ops->total(self);
    if (!total) return TN_OK;
    ops->add_metric(self, "expert_load_max", TN_MEAN, ops->slice(self, total, 1, TN_LOAD_MOST, 1), blocks);
    ops->add_metric(self, "expert_load_min", TN_MEAN, ops->slice(self, total, 1, TN_LOAD_LEAST, 1), blocks);
    if (!model->balances) return TN_OK;
    tn_tensor *means = ops->divide(self, total, ops->slice(self, total, 1, TN_LOAD_TOKENS, 1));
    tn_tensor *products = ops->multiply(self, ops->slice(self, means, 1, TN_LOAD_PICKS, experts),
                                        ops->slice(self, means, 1, TN_LOAD_PICKS + experts, experts));
    tn_tensor *term = ops->scale(self, ops->sum(self, products), (double)experts * loss->weight);
    loss->sum = ops->add(self, loss->sum, ops->scale(self, term, model->router_aux_loss_coef));
    return ops->add_metric(self, "aux_loss", TN_MEAN, term, loss->weight);
}

// ---- forward ----

// Sorts the picks by expert. Gives the place that each had, and counts each expert's in `rows`, which starts at zero.
static inline tn_tensor *tn_mixture_sort(tn_instance *self, const int32_t *picks, int64_t count, int64_t *rows) {
    const int64_t experts = tn_mixture_of(self)->num_experts;
    tn_tensor *tensor = self->host->new_tensor(self, TN_I64, 1, &count);
    int64_t *places = (int64_t *)self->host->edit(self, tensor, TN_I64);
    int64_t *next = (int64_t *)self->host->scratch(self, experts, sizeof *next);
    if (!places || !next) return NULL;
    for (int64_t i = 0; i < count; i++) rows[picks[i]]++;
    for (int64_t i = 1; i < experts; i++) next[i] = next[i - 1] + rows[i - 1];
    for (int64_t i = 0; i < count; i++) places[next[picks[i]]++] = i;
    return tensor;
}

// A tn_decoder_part. It waits for the device, since the picks decide the shapes of the products.
static inline tn_tensor *tn_mixture_mlp(tn_instance *self, const tn_decoder_block *common, tn_batch *inputs,
                                        tn_tensor *x) {
    const tn_mixture_model *model = tn_mixture_of(self);
    const tn_mixture_block *block = (const tn_mixture_block *)common;
    const tn_ops *ops = tn_get_ops(self);
    if (!block->router || !x) return tn_decoder_mlp(self, common, inputs, x);
    const int64_t width = x->shape[2], tokens = x->count / width, experts = model->num_experts;
    const int64_t each = model->num_experts_per_tok, count = tokens * each;
    tn_tensor *chances = ops->softmax(self, ops->linear(self, x, block->router, NULL, TN_OUT_IN)), *chosen;
    chances = ops->reshape(self, chances, 2, (int64_t[]){tokens, experts});
    tn_tensor *weights = ops->top_k(self, chances, each, &chosen);
    if (model->norm_topk_prob) weights = ops->divide(self, weights, ops->sum_along(self, weights, 1));
    const int32_t *picks = weights ? (const int32_t *)self->host->read(self, chosen, TN_I32) : NULL;
    tn_tensor *rows = self->host->new_tensor(self, TN_I64, 1, &experts);
    int64_t *counts = (int64_t *)self->host->edit(self, rows, TN_I64);
    tn_tensor *places = picks && counts ? tn_mixture_sort(self, picks, count, counts) : NULL;
    tn_tensor *owners = places ? self->host->new_tensor(self, TN_I64, 1, &count) : NULL;
    if (!owners) return NULL;
    const int64_t *place = (const int64_t *)self->host->read(self, places, TN_I64);
    int64_t *owner = (int64_t *)self->host->edit(self, owners, TN_I64);
    for (int64_t i = 0; place && owner && i < count; i++) owner[i] = place[i] / each;
    tn_mixture_count_load(self, inputs, picks, chances);

    tn_tensor *y = ops->embedding(self, ops->reshape(self, x, 2, (int64_t[]){tokens, width}), owners, TN_NO_ROW);
    tn_tensor *gate = ops->grouped_linear(self, y, block->experts[TN_EXPERT_GATE], experts, rows);
    tn_tensor *up = ops->grouped_linear(self, y, block->experts[TN_EXPERT_UP], experts, rows);
    y = ops->gate(self, gate, up, model->decoder.activation);
    y = ops->grouped_linear(self, y, block->experts[TN_EXPERT_DOWN], experts, rows);
    weights = ops->embedding(self, ops->reshape(self, weights, 2, (int64_t[]){count, 1}), places, TN_NO_ROW);
    y = ops->scatter_add(self, ops->multiply(self, y, weights), owners, tokens);
    return ops->reshape(self, ops->cast(self, y, 0), 3, x->shape);
}

// In place of tn_decoder_describe_gguf. The last two arguments are as for tn_declare_experts.
static inline tn_status tn_mixture_describe_gguf(tn_instance *self, const tn_gguf_builder *gguf,
                                                 const tn_gguf_decoder *known, const char *module,
                                                 const char *const names[TN_EXPERT_MATRICES]) {
    static const char *const stacks[] = {"blk.*.ffn_gate_exps.weight", "blk.*.ffn_up_exps.weight",
                                         "blk.*.ffn_down_exps.weight"};
    const tn_mixture_model *model = tn_mixture_of(self);
    char from[128];
    if (!model->norm_topk_prob || model->sparse_blocks < model->decoder.num_hidden_layers)
        return self->host->fail(self, TN_BAD_INPUT, "llama.cpp's %s has %s", known->architecture,
                                model->norm_topk_prob ? "experts in every block" : "norm_topk_prob on");
    snprintf(from, sizeof from, "model.layers.*.%s.gate.weight", module);
    tn_gguf_rename(self, gguf, from, "blk.*.ffn_gate_inp.weight", TN_GGUF_FP32);
    for (int matrix = 0; matrix < TN_EXPERT_MATRICES; matrix++) {
        snprintf(from, sizeof from, "model.layers.*.%s.experts.*.%s.weight", module, names[matrix]);
        tn_gguf_rename(self, gguf, from, stacks[matrix], TN_GGUF_STACKED);
    }
    tn_decoder_describe_gguf(self, gguf, known);
    gguf->integer(self, "expert_count", model->num_experts);
    return gguf->integer(self, "expert_used_count", model->num_experts_per_tok);
}

#endif
