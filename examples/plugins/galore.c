// GaLore (Zhao et al., 2024): Adam runs on a block matrix's gradient as seen in a few directions, so its moments are
// small. The directions are the gradient's first singular vectors, found again now and then. Power iteration finds
// them here, one after another, which takes only products.
#include <tenter/ops.h>
#include <tenter/optimizer.h>

typedef struct galore {
    int64_t rank, update_proj_gap, iterations;
    double scale;
} galore;

static tn_tensor *normalized(tn_instance *self, tn_tensor *x) {
    const tn_ops *ops = tn_get_ops(self);
    return ops->divide(self, x, ops->sqrt(self, ops->add_number(self, ops->sum(self, ops->power(self, x, 2)), 1e-30)));
}

// [rank, rows of g]
static tn_tensor *directions(tn_instance *self, tn_tensor *g) {
    const tn_ops *ops = tn_get_ops(self);
    const galore *it = self->state;
    tn_random random = self->host->random(self, NULL, TN_WHOLE_BATCH);
    tn_tensor *gram = normalized(self, ops->matmul(self, g, g, TN_TRANSPOSE_B)), *found = NULL;
    for (int64_t k = 0; gram && k < it->rank; k++) {
        tn_tensor *u = ops->normal(self, 2, (int64_t[]){1, g->shape[0]}, &random);
        for (int64_t i = 0; i < it->iterations; i++) {
            u = ops->matmul(self, u, gram, 0);
            if (k) u = ops->subtract(self, u, ops->matmul(self, ops->matmul(self, u, found, TN_TRANSPOSE_B), found, 0));
            u = normalized(self, u);
        }
        found = k ? ops->concat(self, found, u, 0) : u;
    }
    return found;
}

static tn_status step(tn_instance *self, const tn_update *update) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_ops *ops = tn_get_ops(self);
    const galore *it = self->state;
    const tn_parameter *p = update->parameter;
    const int64_t *shape = p->value->shape, tall = shape[0] >= shape[1], low_shape[] = {it->rank, shape[!tall]};
    if (p->value->rank != 2 || p->layer == 0 || p->layer == self->run->layers - 1 || shape[tall] <= it->rank)
        return parameters->adam(self, update, parameters->state(self, p, "exp_avg"),
                                parameters->state(self, p, "exp_avg_sq"), TN_DECOUPLED_DECAY);
    tn_tensor *g =
        ops->permute(self, parameters->gradient(self, p), (int32_t[]){(int32_t)tall, !tall}); // its short side first
    tn_tensor *projector =
        parameters->shaped_state(self, p, "projector", TN_F32, 2, (int64_t[]){it->rank, shape[tall]});
    tn_tensor *mean = parameters->shaped_state(self, p, "low_exp_avg", TN_F32, 2, low_shape);
    tn_tensor *square = parameters->shaped_state(self, p, "low_exp_avg_sq", TN_F32, 2, low_shape);
    if (g && (update->count - 1) % it->update_proj_gap == 0)
        parameters->move_toward(self, projector, directions(self, g), 1);
    tn_tensor *low = ops->matmul(self, projector, g, 0);
    parameters->move_toward(self, mean, low, 1 - update->beta1);
    parameters->move_toward(self, square, ops->power(self, low, 2), 1 - update->beta2);
    tn_tensor *change = ops->divide(self, mean, ops->add_number(self, ops->sqrt(self, square), update->epsilon));
    change = tall ? ops->matmul(self, change, projector, TN_TRANSPOSE_A)
                  : ops->matmul(self, projector, change, TN_TRANSPOSE_A);
    const double t = (double)update->count, unbias = sqrt(1 - pow(update->beta2, t)) / (1 - pow(update->beta1, t));
    parameters->add_scaled(self, p->value, change, -update->learning_rate * it->scale * unbias);
    return parameters->add_scaled(self, p->value, p->value, -update->learning_rate * update->weight_decay);
}

static const tn_option options[] = {
    TN_INTEGER(galore, rank, "8", 1, 4096, "how many directions"),
    TN_INTEGER(galore, update_proj_gap, "200", 1, 1e9, "updates between two searches for them"),
    TN_INTEGER(galore, iterations, "20", 1, 10000, "of the search for each"),
    TN_NUMBER(galore, scale, "0.25", 0, 100, "a factor on the rate of these matrices"),
};
static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = step};
static const tn_table *const tables[] = {&optimizer.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "galore",
    .version = "1.0",
    .summary = "Adam on a low-rank projection of the gradients",
    .state_size = sizeof(galore),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
