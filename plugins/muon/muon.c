// Muon (Jordan et al., 2024): a block's matrices follow their Nesterov momentum, made nearly orthogonal. The embedding,
// the head and all vectors are left to AdamW. The step is scaled to the size of AdamW's (Liu et al., 2025), so that one
// rate serves both. It is not `elementwise`, so in any layout it is given whole matrices.
#include <tenter/ops.h>
#include <tenter/optimizer.h>

typedef struct muon {
    double momentum;
    int64_t iterations;
} muon;

// Newton-Schulz iterations, which push every singular value toward 1. The Gram matrix is that of the shorter side.
static tn_tensor *orthogonalize(tn_instance *self, tn_tensor *x, int tall) {
    const tn_ops *ops = tn_get_ops(self);
    const double a = 3.4445, b = -4.7750, c = 2.0315;
    // The tiny term keeps a gradient of zero from becoming NaN.
    x = ops->divide(self, x, ops->sqrt(self, ops->add_number(self, ops->sum(self, ops->power(self, x, 2)), 1e-14)));
    for (int64_t i = 0; i < ((const muon *)self->state)->iterations; i++) {
        tn_tensor *gram = ops->matmul(self, x, x, tall ? TN_TRANSPOSE_A : TN_TRANSPOSE_B);
        tn_tensor *mix =
            ops->add(self, ops->scale(self, gram, b), ops->scale(self, ops->matmul(self, gram, gram, 0), c));
        x = ops->add(self, ops->scale(self, x, a), tall ? ops->matmul(self, x, mix, 0) : ops->matmul(self, mix, x, 0));
    }
    return x;
}

static tn_status step(tn_instance *self, const tn_update *update) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_ops *ops = tn_get_ops(self);
    const tn_parameter *p = update->parameter;
    tn_tensor *mean = parameters->state(self, p, "exp_avg");
    if (p->value->rank != 2 || p->layer == 0 || p->layer == self->run->layers - 1)
        return parameters->adam(self, update, mean, parameters->state(self, p, "exp_avg_sq"), TN_DECOUPLED_DECAY);
    const double momentum = ((const muon *)self->state)->momentum;
    const int64_t rows = p->value->shape[0], columns = p->value->shape[1];
    tn_tensor *gradient = parameters->gradient(self, p);
    parameters->move_toward(self, mean, gradient, 1 - momentum);
    tn_tensor *ahead = ops->add(self, ops->scale(self, gradient, 1 - momentum), ops->scale(self, mean, momentum));
    const double size = 0.2 * sqrt((double)(rows > columns ? rows : columns));
    parameters->add_scaled(self, p->value, p->value, -update->learning_rate * update->weight_decay);
    return parameters->add_scaled(self, p->value, orthogonalize(self, ahead, rows > columns),
                                  -update->learning_rate * size);
}

static const tn_option options[] = {
    TN_NUMBER(muon, momentum, "0.95", 0, 1, "the old average's share in the new one"),
    TN_INTEGER(muon, iterations, "5", 1, 100, "of Newton-Schulz"),
};
static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = step};
static const tn_table *const tables[] = {&optimizer.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "muon",
    .version = "1.0",
    .summary = "orthogonalized momentum for matrices, and AdamW for the rest",
    .state_size = sizeof(muon),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
