// AdamW with both moments in 8 bits (Dettmers et al., 2022), as bitsandbytes has it: each block of values has a scale,
// and the codes stand for levels that are dense near zero. Small parameters keep fp32, and so do the model's first
// layer's, since the gradients of an embedding are too uneven.
#include <tenter/optimizer.h>

enum { BLOCK = 256, LEVELS = 256, DECADES = 7 };

typedef struct adamw_8bit {
    int64_t min_8bit_size;
} adamw_8bit;

// Each decade from 1e-7 to 1 has twice as many levels as the one before, evenly spaced. Then there are 0 and 1.
static tn_tensor *levels(tn_instance *self, int is_signed) {
    tn_tensor *tensor = self->host->new_tensor(self, TN_F32, 1, (int64_t[]){LEVELS});
    float *values = self->host->edit(self, tensor, TN_F32);
    if (!values) return NULL;
    float *zero = values + (is_signed ? LEVELS / 2 - 1 : 0);
    for (int decade = 0, count = is_signed ? 1 : 2, at = 1; decade < DECADES; decade++, count *= 2) {
        const double top = pow(10, decade + 1 - DECADES);
        for (int i = 0; i < count; i++, at++) {
            zero[at] = (float)(top * (0.1 + 0.9 * (i + 0.5) / count));
            if (is_signed) zero[-at] = -zero[at];
        }
    }
    values[LEVELS - 1] = 1;
    return tensor;
}

static tn_quantized moment(tn_instance *self, const tn_parameter *p, const char *codes, const char *scales,
                           int is_signed) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    return (tn_quantized){
        sizeof(tn_quantized), parameters->shaped_state(self, p, codes, TN_U8, p->value->rank, p->value->shape),
        parameters->shaped_state(self, p, scales, TN_F32, 1, (int64_t[]){(p->value->count + BLOCK - 1) / BLOCK}),
        levels(self, is_signed), BLOCK};
}

static tn_status step(tn_instance *self, const tn_update *update) {
    const tn_parameter_services *parameters = tn_get_parameters(self);
    const tn_parameter *p = update->parameter;
    if (p->value->count < ((const adamw_8bit *)self->state)->min_8bit_size || p->layer == 0)
        return parameters->adam(self, update, parameters->state(self, p, "exp_avg"),
                                parameters->state(self, p, "exp_avg_sq"), TN_DECOUPLED_DECAY);
    const tn_quantized first = moment(self, p, "state1", "absmax1", 1),
                       second = moment(self, p, "state2", "absmax2", 0);
    tn_tensor *mean = parameters->dequantize(self, &first), *square = parameters->dequantize(self, &second);
    parameters->adam(self, update, mean, square, TN_DECOUPLED_DECAY);
    parameters->quantize(self, mean, &first);
    return parameters->quantize(self, square, &second);
}

static const tn_option options[] = {
    TN_INTEGER(adamw_8bit, min_8bit_size, "4096", 0, 1e15, "a parameter with fewer elements keeps fp32 moments"),
};
static const tn_optimizer_table optimizer = {.table = TN_OPTIMIZER_TABLE, .update = step};
static const tn_table *const tables[] = {&optimizer.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "adamw-8bit",
    .version = "1.0",
    .summary = "AdamW with a quarter of the state",
    .state_size = sizeof(adamw_8bit),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
