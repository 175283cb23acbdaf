// Ops whose kernels are a plugin's.
#include "host/base/versioned.h"
#include "host/engine/exchange.h"
#include "host/engine/ops.h"
#include "host/engine/own_op_check.h"

enum { OUTPUT = TN_OWN_OUTPUT };
_Static_assert((int)TN_MOST_INPUTS == (int)TN_ENTRY_INPUTS, "each input has a link");

static tn_raw_tensor raw(const tn_tensor *tensor) {
    return tensor ? (tn_raw_tensor){*tensor, tn_data(tensor)} : (tn_raw_tensor){0};
}

static tn_status call_kernel(tn_engine *engine, const tn_record *record, tn_kernel_call call, bool backward) {
    const tn_own_op *op = &record->args.own.op;
    tn_caller *caller = record->args.own.caller;
    if (engine->error->status != TN_OK || engine->device->counting) return engine->error->status;
    call.size = sizeof call;
    call.cuda_stream = engine->device->stream;
    call.arguments = record->args.own.arguments;
    for (int i = 0; i < TN_MOST_INPUTS; i++) call.inputs[i] = raw(record->saved[i]);
    call.output = raw(record->saved[OUTPUT]);
    const tn_caller *outer = *engine->running;
    const char *slot = caller->slot;
    if (backward) caller->slot = "the backward pass of its op";
    *engine->running = caller;
    const tn_status status = (backward ? op->backward : op->forward)(&caller->instance, &call);
    *engine->running = outer;
    caller->slot = slot;
    if (status != TN_OK) tn_report(engine->error, status, "it failed without saying why");
    if (engine->error->status != TN_OK)
        tn_locate(engine->error, "%s's op %s%s", caller->instance.id, op->name ? op->name : "",
                  backward ? ", backward" : "");
    return engine->error->status;
}

static tn_status run_kernel(tn_engine *engine, const tn_record *record, const tn_tensor *gradient,
                            tn_tensor *const *gradients, double scale) {
    tn_kernel_call call = {.output_gradient = {*record->saved[OUTPUT], tn_data(gradient)}, .gradient_scale = scale};
    for (int i = 0; gradient && i < TN_MOST_INPUTS; i++) call.input_gradients[i] = raw(gradients[i]);
    return call_kernel(engine, record, call, gradient != NULL);
}

// The seed is a power of two, so taking it out and putting it back rounds nothing. fp16 has not the range for that.
static tn_status own_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *const *saved = entry->record.saved, *gradients[TN_MOST_INPUTS] = {0};
    const double seed = engine->pass ? engine->pass->seed_value : 1, removed = entry->dtype == TN_F16 ? 1 : seed;
    if (!(gradient = tn_rescaled(engine, gradient, entry->dtype, 1 / removed))) return tn_failure(engine->error);
    for (int i = 0; i < TN_MOST_INPUTS; i++)
        if (tn_linked(entry->inputs[i]))
            gradients[i] = tn_device_tensor(engine, saved[i]->dtype, saved[i]->rank, saved[i]->shape);
    TN_TRY(run_kernel(engine, &entry->record, gradient, gradients, seed / removed));
    if (engine->checks_own_ops) TN_TRY(tn_own_op_check(engine, &entry->record, gradients, run_kernel));
    for (int i = 0; i < TN_MOST_INPUTS; i++)
        if (gradients[i])
            TN_TRY(tn_gradient_add(engine, entry->inputs[i], tn_rescaled(engine, gradients[i], entry->dtype, removed)));
    return TN_OK;
}

tn_tensor *tn_op_apply(tn_instance *self, const tn_own_op *given, tn_tensor *const *inputs, int32_t count, int32_t rank,
                       const int64_t *shape, const void *arguments, int64_t argument_bytes) {
    tn_engine *engine = tn_engine_of(self);
    tn_record record = {own_backward, .args.own.caller = tn_caller_of(self)};
    const bool sized = given && given->size >= TN_SIZE_THROUGH(tn_own_op, dtype);
    if (sized && TN_COPY_IN(engine->error, tn_own_op, dtype, &record.args.own.op, given) != TN_OK) return NULL;
    const tn_own_op *op = &record.args.own.op;
    if (!op->forward || (op->dtype && op->dtype != TN_F32) || count < 0 || count > TN_MOST_INPUTS ||
        argument_bytes < 0 || argument_bytes > TN_MOST_ARGUMENT_BYTES)
        return tn_fail_null(engine->error,
                            "`apply` needs an op with its size, a forward kernel and a type of 0 or TN_F32, "
                            "up to %d inputs, and up to %d bytes of arguments",
                            TN_MOST_INPUTS, TN_MOST_ARGUMENT_BYTES);
    const tn_dtype dtype = op->dtype ? TN_F32 : engine->dtype;
    tn_tensor *whole[TN_MOST_INPUTS] = {0};
    if (argument_bytes) memcpy(record.args.own.arguments, arguments, (size_t)argument_bytes);
    for (int32_t i = 0; i < count; i++)
        record.saved[i] = tn_operand_as(engine, whole[i] = tn_whole(engine, inputs[i]), dtype);
    tn_tensor *out = record.saved[OUTPUT] = tn_device_tensor(engine, dtype, rank, shape);
    if (!out || run_kernel(engine, &record, NULL, NULL, 1) != TN_OK) return NULL;
    return op->backward ? tn_tape_record(engine, out, &record, whole[0], whole[1], whole[2]) : out;
}
