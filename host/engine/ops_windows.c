// Convolution and pooling, over images with their channels last.
#include <inttypes.h>

#include "host/base/versioned.h"
#include "host/engine/exchange.h"
#include "host/engine/ops.h"

// A window's elements are pixel by pixel, and a weight's are channel by channel.
static const int32_t channels_last[] = {0, 2, 3, 1}, channels_first[] = {0, 3, 1, 2};

static tn_status lay_out(tn_engine *engine, const char *op, const tn_tensor *images, const int64_t sizes[2],
                         const tn_windows *given, tn_image_windows *all) {
    tn_windows how;
    TN_TRY(TN_COPY_IN(engine->error, tn_windows, padding, &how, given));
    if (images->rank != 4) return tn_refuse(engine->error, "%s: %s are not images [B,H,W,C]", op, TN_SHAPE(images));
    *all = (tn_image_windows){.samples = images->shape[0], .channels = images->shape[3]};
    for (int axis = 0; axis < 2; axis++) {
        tn_slide slide = {images->shape[1 + axis], sizes[axis], how.stride[axis], how.padding[axis], 0};
        if (slide.stride < 1 || slide.stride > INT32_MAX || slide.padding < 0 || slide.padding > INT32_MAX ||
            slide.size < 1 || slide.size > slide.length + 2 * slide.padding)
            return tn_refuse(engine->error,
                             "%s: images %s have no windows of %" PRId64 " pixels with stride %" PRId64
                             " and padding %" PRId64,
                             op, TN_SHAPE(images), slide.size, slide.stride, slide.padding);
        slide.count = (slide.length + 2 * slide.padding - slide.size) / slide.stride + 1;
        *(axis ? &all->across : &all->down) = slide;
    }
    return TN_OK;
}

static int64_t line_elements(const tn_image_windows *all) { return all->across.length * all->channels; }

static tn_tensor *new_result(tn_engine *engine, tn_dtype dtype, const tn_image_windows *all, int64_t channels) {
    return tn_device_tensor(engine, dtype, 4, (int64_t[]){all->samples, all->down.count, all->across.count, channels});
}

static tn_tensor *filters_of(tn_engine *engine, tn_tensor *weight) {
    return tn_permute(engine, tn_acquire(engine, weight), channels_last);
}

static tn_status convolve(tn_engine *engine, const tn_image_windows *all, const tn_tensor *out, const tn_tensor *images,
                          tn_tensor *weight, const tn_tensor *bias) {
    const tn_tensor *filters = filters_of(engine, weight);
    if (!filters) return tn_failure(engine->error);
    const int64_t outputs = tn_width(out);
    const tn_convolution_args args = {tn_rows(out, outputs),
                                      tn_rows(images, all->channels),
                                      tn_rows(filters, tn_window_elements(all)),
                                      tn_rows(bias, 0),
                                      *all,
                                      outputs,
                                      TN_CONVOLVE,
                                      false};
    return TN_LAUNCH(engine->device, convolution, &args);
}

// These two are given the output's gradient and the sizes in `args`.
static tn_status weight_gradient(tn_engine *engine, const tn_entry *entry, tn_convolution_args args) {
    const tn_image_windows *all = &args.windows;
    const tn_tensor *images = tn_saved_input(engine, entry);
    const tn_tensor *sums =
        tn_device_tensor(engine, TN_F32, 4, (int64_t[]){args.outputs, all->down.size, all->across.size, all->channels});
    if (!images || !sums) return tn_failure(engine->error);
    args.role = TN_FILTERS_GRADIENT;
    args.images = tn_rows(images, all->channels);
    args.filters = tn_rows(sums, tn_window_elements(all));
    TN_TRY(TN_LAUNCH(engine->device, convolution, &args));
    return tn_gradient_add(engine, entry->inputs[1], tn_permute(engine, sums, channels_first));
}

static tn_status input_gradient(tn_engine *engine, const tn_entry *entry, tn_convolution_args args) {
    const tn_tensor *filters = filters_of(engine, entry->record.saved[1]);
    if (!filters) return tn_failure(engine->error);
    tn_target target;
    TN_TRY(tn_gradient_target(engine, entry->inputs[0], args.windows.channels, &target));
    args.role = TN_IMAGES_GRADIENT;
    args.images = target.matrix, args.accumulate = target.accumulate;
    args.filters = tn_rows(filters, tn_window_elements(&args.windows));
    return TN_LAUNCH(engine->device, convolution, &args);
}

static tn_status convolution_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    if (!tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const int64_t outputs = entry->record.saved[1]->shape[0];
    const tn_convolution_args args = {tn_rows(gradient, outputs), .windows = entry->record.args.windows, outputs};
    TN_TRY(tn_gradient_add_rows(engine, entry->inputs[2], args.out, tn_count_windows(&args.windows), outputs));
    if (tn_linked(entry->inputs[1])) TN_TRY(TN_SCOPED(engine, weight_gradient(engine, entry, args)));
    return tn_linked(entry->inputs[0]) ? input_gradient(engine, entry, args) : TN_OK;
}

// Its windows are its pixels.
static bool is_pointwise(tn_slide slide) { return slide.size == 1 && slide.stride == 1 && slide.padding == 0; }

tn_tensor *tn_op_convolution(tn_instance *self, tn_tensor *images, tn_tensor *weight, tn_tensor *bias,
                             const tn_windows *how) {
    tn_engine *engine = tn_engine_of(self);
    images = tn_whole(engine, images);
    weight = tn_whole(engine, weight);
    bias = tn_whole(engine, bias);
    if (!images || !weight) return tn_materialize(engine, NULL);
    if (weight->rank != 4 || weight->shape[1] != tn_width(images) || (bias && bias->count != weight->shape[0]))
        return tn_refuse_null(engine->error, "convolution: images %s, with channels last, do not fit weight %s%s%s",
                              TN_SHAPE(images), TN_SHAPE(weight), bias ? " and bias " : "", bias ? TN_SHAPE(bias) : "");
    tn_image_windows all;
    if (lay_out(engine, "convolution", images, weight->shape + 2, how, &all) != TN_OK) return NULL;
    if (is_pointwise(all.down) && is_pointwise(all.across)) return tn_op_linear(self, images, weight, bias, TN_OUT_IN);
    tn_tensor *x = tn_acquire(engine, images), *offsets = bias ? tn_operand(engine, bias) : NULL;
    tn_tensor *kept = tn_leaf_of(weight) ? weight : tn_acquire(engine, weight);
    tn_tensor *out = new_result(engine, engine->dtype, &all, weight->shape[0]);
    if (engine->error->status || TN_SCOPED(engine, convolve(engine, &all, out, x, kept, offsets))) return NULL;
    const tn_record record = {convolution_backward, {tn_input_to_save(engine, x, weight), kept}, .args.windows = all};
    return tn_tape_record(engine, out, &record, images, weight, bias);
}

static tn_max_pool_args pooling(const tn_image_windows *all, const tn_tensor *out, const tn_tensor *places,
                                const tn_tensor *images) {
    return (tn_max_pool_args){tn_rows(out, all->across.count * all->channels), tn_data(places),
                              tn_rows(images, line_elements(all)), *all};
}

static tn_status max_pool_backward(tn_engine *engine, const tn_entry *entry, tn_tensor *gradient) {
    const tn_image_windows *all = &entry->record.args.windows;
    tn_tensor *of_images = tn_device_vector(engine, entry->dtype, all->samples * all->down.length * line_elements(all));
    if (!of_images || !tn_materialize(engine, gradient)) return tn_failure(engine->error);
    const tn_max_pool_backward_args args = pooling(all, gradient, entry->record.saved[0], of_images);
    TN_TRY(TN_LAUNCH(engine->device, max_pool_backward, &args));
    return tn_gradient_add(engine, entry->inputs[0], of_images);
}

tn_tensor *tn_op_max_pool(tn_instance *self, tn_tensor *images, int64_t side, const tn_windows *how) {
    tn_engine *engine = tn_engine_of(self);
    tn_image_windows all;
    if (!(images = tn_operand(engine, tn_whole(engine, images))) ||
        lay_out(engine, "max_pool", images, (int64_t[]){side, side}, how, &all) != TN_OK)
        return NULL;
    if (side > TN_MOST_POOLED / side || tn_max(all.down.padding, all.across.padding) > side / 2)
        return tn_refuse_null(engine->error, "max_pool: the side is at most 16, and the padding at most half of it");
    tn_tensor *out = new_result(engine, images->dtype, &all, all.channels),
              *places = new_result(engine, TN_U8, &all, all.channels);
    const tn_max_pool_args args = pooling(&all, out, places, images);
    if (!out || !places || TN_LAUNCH(engine->device, max_pool, &args) != TN_OK) return NULL;
    return tn_tape_record(engine, out, &(tn_record){max_pool_backward, {places}, .args.windows = all}, images, NULL,
                          NULL);
}
