// Low-rank adaptation, as PEFT has it. A fixed weight W gains s B A, where A [r,in] and B [out,r] are small and learn,
// and s is alpha / r. DoRA also learns the length of each output's row of that sum.
#include <tenter/extend.h>
#include <tenter/optimizer.h>

#include "targets.h"

typedef struct factors {
    tn_tensor *a, *b, *magnitude; // `a` is NULL if the submodule is not adapted
    double scale;
} factors;

typedef struct lora {
    const char *path, *bias, *init_lora_weights;
    int64_t r, use_rslora, use_dora;
    double lora_alpha, lora_dropout;
    lora_targets targets;

    factors *factors; // by submodule
} lora;

static const int32_t transposed[] = {1, 0};

static factors *factors_of(tn_instance *self, const tn_submodule *submodule) {
    return &((lora *)self->state)->factors[submodule->index];
}

// One factor starts at zero, so the model starts as it was: B for a product, and A for an embedding.
static void declare_factors(tn_instance *self, const tn_extender *extender, const tn_submodule *to) {
    const lora *state = self->state;
    const int64_t r = (int64_t)fmax(lora_pattern_value(self, &state->targets.rank_pattern, to, (double)state->r), 1);
    const double alpha = lora_pattern_value(self, &state->targets.alpha_pattern, to, state->lora_alpha);
    tn_parameter_spec a = {sizeof a, {r, to->inputs}, .cut = {1, to->input_cut.parts, to->input_cut.sections}};
    tn_parameter_spec b = {sizeof b, {to->outputs, r}, .cut = to->output_cut};
    tn_parameter_spec magnitude = {sizeof magnitude, .shape = {to->outputs}};
    for (int i = 1; i < to->weight->rank && to->weight->rank > 2; i++) // a convolution's kernel
        a.shape[i] = to->weight->shape[i], b.shape[i] = i == 1 ? r : 1, magnitude.shape[i] = i == 1 ? to->outputs : 1,
        magnitude.shape[0] = 1;
    if (to->kind == TN_EMBEDDING)
        b.deviation = 1, a.cut = (tn_cut){0};
    else if (state->init_lora_weights && strcmp(state->init_lora_weights, "gaussian") == 0)
        a.deviation = 1 / (double)r;
    else
        a.deviation = 1 / sqrt(3 * (double)to->inputs), a.flags = TN_UNIFORM;
    const int table = to->kind == TN_EMBEDDING;
    factors *f = factors_of(self, to);
    f->a = extender->parameter(self, to, &a, "%s.%s", to->name, table ? "lora_embedding_A" : "lora_A.weight");
    f->b = extender->parameter(self, to, &b, "%s.%s", to->name, table ? "lora_embedding_B" : "lora_B.weight");
    if (state->use_dora) f->magnitude = extender->parameter(self, to, &magnitude, "%s.lora_magnitude_vector", to->name);
    f->scale = alpha / (state->use_rslora ? sqrt((double)r) : (double)r);
}

// PEFT loads an adapted layer's base into the model's own weight, so two that are tied there must not drift apart here.
static tn_status check_ties(tn_instance *self, const tn_extender *extender, const char *chosen) {
    const tn_submodule *first = NULL;
    for (int64_t i = 0; i < extender->count && self->run->training; i++) {
        const tn_submodule *to = extender->submodules[i];
        if (chosen[i] != LORA_ADAPTED || !(to->flags & TN_NEW_ROWS)) continue;
        if (first && first->weight == to->weight)
            return self->host->fail(self, TN_BAD_INPUT,
                                    "%s and %s are tied, resized and both adapted, so the adapter cannot be trained "
                                    "further; merge it with `host export`, and train a new one on that",
                                    first->name, to->name);
        first = to;
    }
    return TN_OK;
}

// PEFT fuses a layer's experts as it loads them, which keeps the result only for plain LoRA on all of their matrices.
static tn_status check_experts(tn_instance *self, const tn_extender *extender, const char *chosen) {
    const lora *state = self->state;
    const tn_submodule *expert = NULL;
    int partly = 0;
    for (int64_t i = 0, last = -1; i < extender->count; i++) {
        const tn_submodule *to = extender->submodules[i];
        if (!(to->flags & TN_GROUPED)) continue;
        if (chosen[i] == LORA_ADAPTED) expert = to;
        partly |= last >= 0 && extender->submodules[last]->layer == to->layer && chosen[last] != chosen[i];
        last = i;
    }
    if (expert && state->lora_dropout > 0)
        return self->host->fail(self, TN_BAD_INPUT,
                                "lora_dropout cannot be used on experts such as %s, nor can it in PEFT; set it to 0, "
                                "or leave them out of target_modules",
                                expert->name);
    if (expert && self->run->training && (partly || state->use_dora || state->use_rslora))
        self->host->log(self, TN_WARNING,
                        "PEFT will not load this adapter rightly, since it has %s; merge it with `host export` instead",
                        partly ? "only some of the experts' matrices" : "use_dora or use_rslora on experts");
    return TN_OK;
}

static tn_status declare(tn_instance *self, const tn_extender *extender) {
    lora *state = self->state;
    const char *chosen = lora_choose(self, extender, &state->targets);
    if (!chosen || !(state->factors = self->host->allocate(self, extender->count, sizeof(factors)))) return TN_FAILED;
    if (check_ties(self, extender, chosen) != TN_OK || check_experts(self, extender, chosen) != TN_OK)
        return TN_BAD_INPUT;
    for (int64_t i = 0; i < extender->count; i++) {
        const tn_submodule *to = extender->submodules[i];
        const int adapted = chosen[i] == LORA_ADAPTED, saved = chosen[i] == LORA_SAVED;
        if (adapted) declare_factors(self, extender, to);
        if (adapted && to->kind == TN_LINEAR && to->layout == TN_IN_OUT)
            extender->set_config(self, "fan_in_fan_out", "true");
        if (saved) extender->train(self, to, to->weight, to->flags & TN_BARE_PARAMETER ? "%s" : "%s.weight", to->name);
        if (adapted && to->flags & TN_NEW_ROWS) extender->train(self, to, to->weight, "%s.base_layer.weight", to->name);
        if (to->bias &&
            (saved || strcmp(state->bias, "all") == 0 || (adapted && strcmp(state->bias, "lora_only") == 0)))
            extender->train(self, to, to->bias, "%s%s.bias", to->name, adapted ? ".base_layer" : "");
    }
    return TN_OK;
}

static tn_tensor *as_matrix(tn_instance *self, tn_tensor *x) {
    return x && x->rank > 2 ? tn_get_ops(self)->reshape(self, x, 2, (int64_t[]){x->shape[0], x->count / x->shape[0]})
                            : x;
}

// W + s B A as [out,in], in fp32 whatever the run's type.
static tn_tensor *adapted_weight(tn_instance *self, const tn_submodule *to, tn_tensor *weight) {
    const tn_ops *ops = tn_get_ops(self);
    const factors *f = factors_of(self, to);
    tn_tensor *change = ops->cast(self, ops->matmul(self, as_matrix(self, f->b), as_matrix(self, f->a), 0), TN_F32);
    weight = to->layout == TN_IN_OUT ? ops->permute(self, weight, transposed) : as_matrix(self, weight);
    return ops->add(self, ops->scale(self, change, f->scale), weight);
}

// The length of each row of that, to a power.
static tn_tensor *row_norms(tn_instance *self, tn_tensor *adapted, double exponent) {
    const tn_ops *ops = tn_get_ops(self);
    return ops->power(self, ops->row_sum(self, ops->multiply(self, adapted, adapted)), exponent / 2);
}

// DoRA's factor for each output. As in its paper, no gradient passes through the norm.
static tn_tensor *gain(tn_instance *self, const tn_submodule *to, tn_tensor *weight) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *norms = row_norms(self, ops->detach(self, adapted_weight(self, to, weight)), -1);
    return ops->multiply(self, norms, ops->reshape(self, factors_of(self, to)->magnitude, 1, &to->outputs));
}

static tn_status initialize(tn_instance *self, const tn_submodule *to) {
    tn_tensor *magnitude = factors_of(self, to)->magnitude;
    return magnitude ? tn_get_parameters(self)->move_toward(self, magnitude,
                                                            row_norms(self, adapted_weight(self, to, to->weight), 1), 1)
                     : TN_OK;
}

// Dropout touches only the adapter's input u. With DoRA's gain g, y = W x + bias + g (W u + s B A u) - W u.
static tn_status around(tn_instance *self, const tn_wrapped *call, tn_tensor **y) {
    const tn_ops *ops = tn_get_ops(self);
    const tn_submodule *to = call->submodule;
    const factors *f = factors_of(self, to);
    if (!f->a) return *y = call->proceed(self, call->x, call->weight, call->bias), TN_OK;
    tn_tensor *u = to->kind == TN_LINEAR ? ops->dropout(self, call->x, ((lora *)self->state)->lora_dropout) : call->x;
    tn_tensor *low = call->windows ? ops->convolution(self, u, f->a, NULL, call->windows)
                     : to->kind == TN_LINEAR
                         ? ops->linear(self, u, f->a, NULL, TN_OUT_IN)
                         : ops->embedding(self, ops->permute(self, f->a, transposed), u, call->padding_row);
    tn_tensor *change = ops->linear(self, ops->scale(self, low, f->scale), f->b, NULL, TN_OUT_IN);
    if (!f->magnitude)
        return *y = ops->add(self, change, call->proceed(self, call->x, call->weight, call->bias)), TN_OK;
    tn_tensor *base = call->proceed(self, u, call->weight, NULL);
    *y = ops->multiply(self, ops->add(self, base, change), gain(self, to, call->weight));
    if (u != call->x)
        *y = ops->add(self, ops->add(self, *y, ops->scale(self, base, -1)),
                      call->proceed(self, call->x, call->weight, NULL));
    if (call->bias) *y = ops->add(self, *y, call->bias);
    return TN_OK;
}

static tn_status merge(tn_instance *self, const tn_submodule *to, tn_tensor **weight) {
    const tn_ops *ops = tn_get_ops(self);
    tn_tensor *columns = ops->permute(self, adapted_weight(self, to, *weight), transposed); // [in,out]
    if (factors_of(self, to)->magnitude) columns = ops->multiply(self, columns, gain(self, to, *weight));
    *weight = to->layout == TN_IN_OUT ? columns : ops->permute(self, columns, transposed);
    return TN_OK;
}

#define TARGETS(type, member, fallback, help) \
    { #member, type, offsetof(lora, targets.member), fallback, 0, 1e6, NULL, help }
static const tn_option options[] = {
    TN_PATH(lora, path, "", "a PEFT folder to go on from, with its settings"),
    TN_INTEGER(lora, r, "8", 1, 1e6, "the rank"),
    TN_NUMBER(lora, lora_alpha, "8", 0, INFINITY, "the change is scaled by this over the rank"),
    TN_NUMBER(lora, lora_dropout, "0", 0, 1, "on the adapter's input"),
    TN_FLAG(lora, use_rslora, "false", "scale by the root of the rank instead"),
    TN_FLAG(lora, use_dora, "false", "learn each output's magnitude too"),
    TN_TEXT(lora, bias, "none", "none|lora_only|all", "the model's biases that learn"),
    TN_TEXT(lora, init_lora_weights, "", "true|True|gaussian", "how A starts: uniform, or gaussian"),
    TARGETS(TN_OPTION_PAIRS, rank_pattern, "", "other ranks, by regexes for the ends of names"),
    TARGETS(TN_OPTION_PAIRS, alpha_pattern, "", "other alphas, likewise"),
    TARGETS(TN_OPTION_TEXTS, target_modules, "all-linear", "the ends of the names to adapt, one regex, or all-linear"),
    TARGETS(TN_OPTION_TEXTS, exclude_modules, "", "those among them to leave out"),
    TARGETS(TN_OPTION_NUMBERS, layers_to_transform, "", "adapt only the layers with these numbers"),
    TARGETS(TN_OPTION_TEXTS, layers_pattern, "", "what comes before a layer's number in a name"),
    TARGETS(TN_OPTION_TEXTS, modules_to_save, "", "modules that learn whole, and are saved with the adapter"),
};
static const tn_extend_table extend = {
    .table = TN_EXTEND_TABLE,
    .declare = declare,
    .initialize = initialize,
    .around_linear = around,
    .around_convolution = around,
    .around_embedding = around,
    .merge = merge,
    .adapter = 1,
    .passive_keys = "fan_in_fan_out|megatron_core|qalora_group_size|runtime_config",
};
static const tn_table *const tables[] = {&extend.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "lora",
    .version = "1.0",
    .summary = "trains a low-rank adapter, and leaves the model's weights as they are",
    .state_size = sizeof(lora),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
