// Parameters, optimizers and learning-rate schedules.
#ifndef TENTER_OPTIMIZER_H
#define TENTER_OPTIMIZER_H

#include "plugin.h"

// Read-only, and lasts as long as the instance. Tied weights are one parameter.
typedef struct tn_parameter {
    uint64_t size;
    const char *name;
    tn_tensor *value; // as fp32, however it is stored; an edit reaches every copy
    int64_t layer;
    int64_t frozen;
    double rate_scale, decay_scale; // factors on the run's learning rate and weight decay
    int64_t fixed; // since ABI 1.1: it is an adapter's base, so it is frozen for the whole run and cannot be changed
} tn_parameter;

// One parameter's update, with its scales applied.
typedef struct tn_update {
    uint64_t size;
    const tn_parameter *parameter;
    int64_t count; // of this parameter's updates, this one included
    double learning_rate, weight_decay;
    double beta1, beta2, epsilon;
} tn_update;

// Since ABI 1.1: values in 8 bits. Each is the level of its code, times the scale of its block.
typedef struct tn_quantized {
    uint64_t size;
    tn_tensor *codes;   // a TN_U8 `shaped_state`, shaped as the values
    tn_tensor *scales;  // a TN_F32 one, with an element for each block
    tn_tensor *levels;  // 256 numbers that rise to 1
    int64_t block_size; // how many values share a scale
} tn_quantized;

enum { TN_DECOUPLED_DECAY = 1 << 0, TN_NESTEROV = 1 << 1 };
enum { TN_FOR_EVALUATION = 1 << 0, TN_FOR_EXPORT = 1 << 1 };

// For any plugin, from on_train_check (or on_validation_start) on. Call them alike on all ranks: each rank then does
// the work on what it holds.
typedef struct tn_parameter_services {
    uint64_t size;
    // In the model's order; NULL past the last.
    const tn_parameter *(*at)(tn_instance *self, int64_t index);
    // The gradient of the batch's loss, from the end of its last backward pass to the end of the step; the optimizer
    // sees it clipped. NULL, with no failure, for a parameter that got none.
    tn_tensor *(*gradient)(tn_instance *self, const tn_parameter *parameter);
    // An fp32 tensor shaped as the parameter, private to this instance and `name`, zero at first and kept by the host.
    // But for the optimizer, a plugin needs the same declaration to read or edit it as for a parameter.
    tn_tensor *(*state)(tn_instance *self, const tn_parameter *parameter, const char *name);
    // The same, but at first a copy of the parameter.
    tn_tensor *(*shadow)(tn_instance *self, const tn_parameter *parameter, const char *name);
    // to += share * (from - to), in place and on the device. `to` is a state, a parameter or a gradient.
    tn_status (*move_toward)(tn_instance *self, tn_tensor *to, tn_tensor *from, double share);
    // to += factor * from, likewise.
    tn_status (*add_scaled)(tn_instance *self, tn_tensor *to, tn_tensor *from, double factor);
    // From now on, for the given uses, each parameter that has this instance's state `name` changes places with it:
    // from before on_validation_start to after the evaluation's on_log, and from before on_export. The latest call
    // wins, and a NULL name withdraws this instance's.
    tn_status (*stand_in)(tn_instance *self, const char *name, uint32_t uses);
    // Between steps. A parameter is frozen while any instance has it so, and then gets no gradient and no update.
    tn_status (*freeze)(tn_instance *self, const tn_parameter *parameter, int32_t frozen);
    tn_status (*set_scales)(tn_instance *self, const tn_parameter *parameter, double rate_scale, double decay_scale);

    // The norm of all gradients together, which waits for the device. All ranks must call it together. Edits so far
    // take effect first.
    tn_status (*gradient_norm)(tn_instance *self, double *norm);

    // torch.optim's updates, each in one pass over memory with the clipping and the low-precision copy.
    // The state tensors come from `state`; `velocity` is NULL without momentum.
    tn_status (*adam)(tn_instance *self, const tn_update *update, tn_tensor *mean, tn_tensor *square, uint32_t flags);
    tn_status (*sgd)(tn_instance *self, const tn_update *update, tn_tensor *velocity, double momentum, uint32_t flags);

    // The rest are since ABI 1.1.

    // As `state`, but of any shape, and TN_F32 or TN_U8. It is whole on each rank that has the parameter, so an
    // `elementwise` optimizer cannot have one.
    tn_tensor *(*shaped_state)(tn_instance *self, const tn_parameter *parameter, const char *name, tn_dtype dtype,
                               int32_t rank, const int64_t *shape);
    // Stores values in 8 bits, and gives them back as fp32. `adam` takes what `dequantize` gives for a state.
    tn_status (*quantize)(tn_instance *self, tn_tensor *values, const tn_quantized *to);
    tn_tensor *(*dequantize)(tn_instance *self, const tn_quantized *from);
} tn_parameter_services;

static inline const tn_parameter_services *tn_get_parameters(tn_instance *self) {
    return (const tn_parameter_services *)self->host->service(self, "parameters/1");
}

// clang-format off
#define TN_OPTIMIZER_TABLE {sizeof(tn_optimizer_table), "optimizer/1"}
#define TN_LR_TABLE {sizeof(tn_lr_table), "lr/1"}
// clang-format on

typedef struct tn_optimizer_table {
    tn_table table;
    // Per step, for each parameter that has a gradient.
    tn_status (*update)(tn_instance *self, const tn_update *update);
    // 1 if each element's update depends on that element alone. The parameter, its gradient and its states may then be
    // any run of their elements. Otherwise tensor parallelism and ZeRO gather them whole for each update.
    uint64_t elementwise;
} tn_optimizer_table;

typedef struct tn_lr_request {
    uint64_t size;
    int64_t updates; // made so far: 0 for the first step, and a skipped step does not count
    int64_t total_steps, warmup_steps;
    double peak, minimum;
} tn_lr_request;

typedef struct tn_lr_table {
    tn_table table;
    // Per step, on every rank: the rate of the coming update.
    tn_status (*rate)(tn_instance *self, const tn_lr_request *request, double *rate);
} tn_lr_table;

// How far the run is from the end of warm-up (0) to its last step (1).
static inline double tn_lr_progress(const tn_lr_request *request) {
    const int64_t span = request->total_steps - request->warmup_steps;
    return (double)(request->updates - request->warmup_steps) / (double)(span > 1 ? span : 1);
}

// A linear rise from 0 during warm-up; after it, `factor` of the way from the minimum to the peak.
static inline double tn_lr_with_warmup(const tn_lr_request *request, double factor) {
    if (request->updates < request->warmup_steps)
        return request->peak * (double)request->updates / (double)request->warmup_steps;
    return request->minimum + (request->peak - request->minimum) * factor;
}

#endif
