// Ops that compare logits with labels. Labels are on the host, so their total weight is known without waiting.
#include <inttypes.h>

#include "host/base/versioned.h"
#include "host/engine/batch.h"
#include "host/engine/exchange.h"
#include "host/engine/head.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"

typedef struct uploaded_targets {
    tn_targets targets;
    tn_tensor *labels, *weights;
    double weight;
} uploaded_targets;

typedef struct host_targets {
    int32_t *labels;
    float *weights;
    int64_t count;
    double weight;
} host_targets;

static tn_status read_targets(tn_engine *engine, tn_tensor *labels, tn_tensor *weights, int64_t rows, int64_t classes,
                              host_targets *out) {
    int32_t *ids = tn_checked_ids(engine, labels, classes, true, "label");
    if (!ids) return tn_failure(engine->error);
    const int64_t count = labels->count;
    if (count != rows && !(weights && count == rows * tn_width(labels)))
        return tn_refuse(engine->error, "labels %s do not fit %" PRId64 " rows of logits", TN_SHAPE(labels), rows);
    if (weights && weights->count != count)
        return tn_refuse(engine->error, "label weights %s do not fit labels %s", TN_SHAPE(weights), TN_SHAPE(labels));
    const float *given = weights ? tn_read(engine, weights, TN_F32) : NULL;
    float *values = tn_scope_allocate(engine, count, sizeof *values);
    if (!values || (weights && !given)) return tn_failure(engine->error);
    *out = (host_targets){ids, values, count, 0};
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] == TN_IGNORED_LABEL)
            ids[i] = 0;
        else
            out->weight += values[i] = given ? given[i] : 1;
        if (!(values[i] >= 0 && isfinite(values[i])))
            return tn_refuse(engine->error, "a label has the weight %g", values[i]);
    }
    return TN_OK;
}

static tn_status upload_targets(tn_engine *engine, tn_tensor *labels, tn_tensor *weights, int64_t rows, int64_t classes,
                                uploaded_targets *out) {
    host_targets given;
    TN_TRY(read_targets(engine, labels, weights, rows, classes, &given));
    out->labels = tn_upload(engine, given.labels, TN_I32, given.count);
    out->weights = tn_upload(engine, given.weights, TN_F32, given.count);
    out->targets = (tn_targets){tn_data(out->labels), tn_data(out->weights), given.count / rows};
    out->weight = given.weight;
    return engine->error->status;
}

// Leaves logits sharded if each rank has a run of their classes, and says which in `args`.
static tn_tensor *by_classes(tn_engine *engine, tn_tensor *logits, tn_cross_entropy_args *args) {
    if (!tn_is_sharded(logits)) return logits;
    const tn_cut cut = tn_body_of(logits)->cut;
    if (cut.axis != logits->rank - 1 || cut.sections != 1) return tn_whole(engine, logits);
    const tn_place place = tn_own_place(logits, cut, engine->groups[TN_TENSOR_GROUP]);
    args->first_class = place.start;
    args->other_classes = place.width - place.columns;
    return logits;
}

// Gives `args` its sizes and outputs, and leaves the argmax with the logits.
static tn_status prepare(tn_engine *engine, tn_tensor *logits, tn_cross_entropy_args *args, tn_tensor **log_sum_exp) {
    args->classes = tn_width(logits);
    args->rows = logits->count / args->classes;
    tn_tensor *argmax = tn_device_tensor(engine, TN_I32, (int32_t)tn_max(logits->rank - 1, 0), logits->shape);
    args->losses = tn_data(tn_device_vector(engine, TN_F32, args->rows));
    args->log_sum_exp =
        tn_data(*log_sum_exp = argmax ? tn_device_tensor(engine, TN_F32, argmax->rank, argmax->shape) : NULL);
    args->argmax = tn_data(tn_hold(&tn_body_of(logits)->argmax, argmax));
    if (!tn_body_of(logits)->pending) args->logits = tn_rows(logits, args->classes);
    return engine->error->status;
}

static tn_status cross_entropy_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_tensor *logits = entry->record.saved[0];
    // Logits are the largest activation, so their gradient takes their place if nobody else can see them.
    tn_tensor *of_logits = tn_unshared(logits) ? logits : tn_device_vector(engine, logits->dtype, logits->count);
    if (!of_logits || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_cross_entropy_args *forward = &entry->record.args.cross_entropy;
    const tn_cross_entropy_backward_args args = {tn_rows(of_logits, forward->classes), tn_data(gradient), *forward,
                                                 false};
    TN_TRY(TN_LAUNCH(engine->device, cross_entropy_backward, &args));
    return tn_gradient_add(engine, entry->inputs[0], of_logits);
}

tn_tensor *tn_op_cross_entropy(tn_instance *self, tn_tensor *logits, tn_tensor *labels, tn_tensor *weights,
                               double smoothing, double *weight) {
    tn_engine *engine = tn_engine_of(self);
    tn_cross_entropy_args args = {.smoothing = (float)smoothing};
    logits = by_classes(engine, logits, &args);
    const bool whole = !tn_caller_of(self)->takes_loss || !tn_head_is_fusable(engine, logits);
    if (!(logits = whole ? tn_operand(engine, tn_local(logits)) : tn_local(logits))) return NULL;
    uploaded_targets given;
    if (upload_targets(engine, labels, weights, logits->count / tn_width(logits), tn_width(logits) + args.other_classes,
                       &given))
        return NULL;
    if (weight) *weight = given.weight;
    args.targets = given.targets;
    tn_tensor *log_sum_exp, *sum = tn_device_vector(engine, TN_F32, 1);
    if (!sum || prepare(engine, logits, &args, &log_sum_exp) != TN_OK) return NULL;
    if (whole ? tn_run_losses(engine, &args) : tn_head_run(engine, sum, logits, &args, given.labels, given.weights))
        return NULL;
    const tn_reduce_args total = {.out = tn_data(sum), .x = {args.losses, TN_F32, 0}, .count = args.rows};
    if (TN_LAUNCH(engine->device, reduce, &total) != TN_OK) return NULL;
    const tn_record record = {
        cross_entropy_backward, {logits, log_sum_exp, given.labels, given.weights}, .args.cross_entropy = args};
    return whole ? tn_tape_record(engine, sum, &record, logits, NULL, NULL) : sum;
}

static tn_status log_probabilities_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    tn_entry as_sum = *entry;
    as_sum.record.args.cross_entropy.targets.weights =
        tn_data(tn_weights_for_rows(engine, entry->record.saved[3], gradient));
    return engine->error->status ?: cross_entropy_backward(engine, &as_sum, tn_upload(engine, &(float){1}, TN_F32, 1));
}

// Turns this rank's sums over its classes into the figures that were asked for.
static tn_status finish_figures(tn_instance *self, const tn_softmax *how, const tn_cross_entropy_args *args,
                                tn_tensor *log_sum_exp) {
    tn_engine *engine = tn_engine_of(self);
    tn_tensor **const figures[] = {how->mean_logit, how->entropy};
    for (int i = 0; i < 2 && args->other_classes; i++)
        if (figures[i]) *figures[i] = tn_reduce_from_ranks(engine, *figures[i]);
    if (how->mean_logit)
        *how->mean_logit =
            tn_rescaled(engine, *how->mean_logit, TN_F32, 1 / (double)(args->classes + args->other_classes));
    if (how->entropy)
        *how->entropy = tn_map(engine, TN_F32, tn_rescaled(engine, *how->entropy, TN_F32, -1), log_sum_exp,
                               (tn_map_args){.function = TN_MAP_ADD});
    return engine->error->status;
}

static float *start_figure(tn_engine *engine, tn_tensor **figure, const tn_tensor *labels) {
    return figure ? tn_data(*figure = tn_device_tensor(engine, TN_F32, labels->rank, labels->shape)) : NULL;
}

tn_tensor *tn_op_log_probabilities(tn_instance *self, tn_tensor *logits, tn_tensor *labels, const tn_softmax *asked) {
    tn_engine *engine = tn_engine_of(self);
    tn_softmax how = {0};
    if (asked && TN_COPY_IN(engine->error, tn_softmax, mean_logit, &how, asked) != TN_OK) return NULL;
    if (!(how.temperature >= 0 && isfinite(how.temperature)))
        return tn_refuse_null(engine->error, "log_probabilities: %g is no temperature", how.temperature);
    if (how.temperature == 1) how.temperature = 0;
    tn_cross_entropy_args args = {0};
    logits = by_classes(engine, logits, &args);
    const bool whole = !tn_head_is_fusable(engine, logits);
    logits = whole ? tn_operand(engine, tn_local(logits)) : tn_local(logits);
    if (whole && how.temperature) logits = tn_materialize(engine, tn_op_scale(self, logits, 1 / how.temperature));
    uploaded_targets given;
    if (!logits || upload_targets(engine, labels, NULL, logits->count / tn_width(logits),
                                  tn_width(logits) + args.other_classes, &given))
        return NULL;
    args.targets = given.targets;
    const tn_logit_sums sums = {start_figure(engine, how.mean_logit, labels),
                                start_figure(engine, how.entropy, labels)};
    tn_tensor *log_sum_exp, *out = tn_device_tensor(engine, TN_F32, labels->rank, labels->shape);
    if (!out || prepare(engine, logits, &args, &log_sum_exp) != TN_OK) return NULL;
    if (whole ? tn_run_losses(engine, &args) || tn_sum_logits(engine, &args, sums)
              : tn_head_run_rows(engine, out, logits, &args, given.labels, given.weights, (float)how.temperature, sums))
        return NULL;
    const tn_map_args negate = {tn_rows(out, 0), {args.losses, TN_F32, 0}, .rows = 1, args.rows, TN_MAP_SCALE, -1, 0};
    if (TN_LAUNCH(engine->device, map, &negate) != TN_OK || finish_figures(self, &how, &args, log_sum_exp) != TN_OK)
        return NULL;
    const tn_record record = {
        log_probabilities_backward, {logits, log_sum_exp, given.labels, given.weights}, .args.cross_entropy = args};
    return whole ? tn_tape_record(engine, out, &record, logits, NULL, NULL) : out;
}

// Cross-entropy with no targets. Returns what this rank has of x.
static tn_tensor *survey(tn_engine *engine, tn_tensor *x, tn_cross_entropy_args *args, tn_tensor **log_sum_exp) {
    if (!(x = tn_operand(engine, tn_local(by_classes(engine, x, args))))) return NULL;
    return prepare(engine, x, args, log_sum_exp) == TN_OK && tn_run_losses(engine, args) == TN_OK ? x : NULL;
}

tn_tensor *tn_op_argmax(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    const tn_body *own = tn_body_of(tn_local(x));
    tn_tensor *log_sum_exp;
    // What is written in place may have changed since its argmax was found.
    if (!own || !own->argmax || own->role >= TN_ROLE_PARAMETER)
        own = tn_body_of(survey(engine, x, &(tn_cross_entropy_args){0}, &log_sum_exp));
    return own ? tn_view(engine, own->argmax) : NULL;
}

// It is cross-entropy's gradient for a label of that weight that no class has.
tn_tensor *tn_scaled_softmax(tn_engine *engine, tn_cross_entropy_args args, const tn_tensor *like, tn_dtype dtype,
                             const tn_tensor *factors) {
    int32_t *none = factors ? tn_scope_allocate(engine, args.rows, sizeof *none) : NULL;
    if (!none) return NULL;
    memset(none, 0xff, (size_t)args.rows * sizeof *none);
    args.targets = (tn_targets){tn_data(tn_upload(engine, none, TN_I32, args.rows)), tn_data(factors), 1};
    tn_tensor *out = tn_device_tensor(engine, dtype, like->rank, like->shape);
    const tn_cross_entropy_backward_args backward = {tn_rows(out, args.classes),
                                                     tn_data(tn_upload(engine, &(float){1}, TN_F32, 1)), args, false};
    return engine->error->status == TN_OK && TN_LAUNCH(engine->device, cross_entropy_backward, &backward) == TN_OK
               ? out
               : NULL;
}

static tn_status log_sum_exp_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_tensor *x = entry->record.saved[0];
    return tn_gradient_add(
        engine, entry->inputs[0],
        tn_scaled_softmax(engine, entry->record.args.cross_entropy, x, x->dtype, tn_materialize(engine, gradient)));
}

tn_tensor *tn_op_log_sum_exp(tn_instance *self, tn_tensor *x) {
    tn_engine *engine = tn_engine_of(self);
    tn_cross_entropy_args args = {0};
    tn_tensor *out;
    if (!(x = survey(engine, x, &args, &out))) return NULL;
    return tn_tape_record(engine, out, &(tn_record){log_sum_exp_backward, {x, out}, .args.cross_entropy = args}, x,
                          NULL, NULL);
}

tn_tensor *tn_op_row_weights(tn_instance *self, tn_tensor *logits, const tn_batch *labels) {
    tn_engine *engine = tn_engine_of(self);
    if (!logits || !labels || !logits->count) return tn_materialize(engine, NULL);
    const int64_t rows = logits->count / tn_width(logits);
    host_targets given;
    tn_tensor *out = tn_host_tensor(engine, TN_F32, (int32_t)tn_max(logits->rank - 1, 0), logits->shape);
    if (!out || read_targets(engine, tn_batch_require(engine, labels, "labels"),
                             tn_batch_field(labels, "label_weights"), rows, tn_width(logits), &given))
        return NULL;
    for (int64_t i = 0; i < given.count; i++) ((float *)tn_data(out))[i / (given.count / rows)] += given.weights[i];
    return out;
}

tn_tensor *tn_op_count_matches(tn_instance *self, tn_tensor *predictions, tn_tensor *labels, tn_tensor *weights,
                               double *weight) {
    tn_engine *engine = tn_engine_of(self);
    if (!tn_materialize(engine, predictions)) return NULL;
    if (tn_on_host(predictions) || predictions->dtype != TN_I32)
        predictions = tn_upload(engine, tn_checked_ids(engine, predictions, INT32_MAX, false, "prediction"), TN_I32,
                                predictions->count);
    uploaded_targets given;
    if (!predictions || upload_targets(engine, labels, weights, predictions->count, INT32_MAX, &given)) return NULL;
    tn_tensor *sum = tn_device_vector(engine, TN_F32, 1);
    const tn_count_matches_args args = {tn_data(sum), tn_data(predictions), given.targets, predictions->count};
    if (weight) *weight = given.weight;
    return sum && TN_LAUNCH(engine->device, count_matches, &args) == TN_OK ? sum : NULL;
}
