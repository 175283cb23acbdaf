#include "host/model/load.h"

#include "host/model/sources.h"
#include "host/plugins/call.h"
#include "host/weights/rounds.h"
#include "host/weights/storage.h"

#include <stdlib.h>

static tn_status fill_from_codes(tn_engine *engine, tn_weight *weight, const tn_weight_source *source) {
    const tn_tensor *wanted = weight->parameter.value;
    const tn_stored *codes = source->stored;
    tn_arena arena = {.error = engine->error};
    tn_4_bit_matrix matrix;
    tn_status status = tn_4_bit_read(&arena, codes, &source->parts, &matrix);
    if (status == TN_OK && (wanted->rank != 2 || wanted->shape[weight->inputs_first] != matrix.outputs ||
                            wanted->shape[!weight->inputs_first] != matrix.inputs))
        status = tn_refuse(engine->error, "%s: %s has another shape than the config calls for, %s", codes->file,
                           codes->name, TN_SHAPE(wanted));
    if (status == TN_OK)
        status = tn_weight_fill_codes(engine, weight, codes->data,
                                      &(tn_quantization){matrix.levels, matrix.scales, matrix.shift, matrix.rounding});
    tn_arena_free(&arena);
    return status;
}

// A weight that cannot learn keeps its stored type, which may be narrow.
static tn_status fill_resized(tn_engine *engine, tn_weight *weight, const tn_stored *stored) {
    const tn_dtype dtype = weight->parameter.fixed ? stored->tensor.dtype : TN_F32;
    if (engine->device->counting || !tn_weight_is_here(weight)) return tn_weight_fill(engine, weight, NULL, dtype, 0);
    void *values = tn_vocabulary_resized(stored, weight->parameter.value->shape[0], dtype, engine->error);
    const tn_status status = values ? tn_weight_fill(engine, weight, values, dtype, 0) : TN_FAILED;
    free(values);
    return status;
}

tn_status tn_model_fill_weight(const tn_model *model, tn_weight *weight) {
    tn_engine *engine = model->instance->caller.engine;
    const tn_weight_source *source = &model->sources->items[weight->index];
    const tn_stored *stored = source->stored;
    if (!stored) return tn_weight_fill(engine, weight, NULL, TN_F32, model->instance->list->seed);
    TN_TRY(source->parts.state ? fill_from_codes(engine, weight, source)
           : source->resized   ? fill_resized(engine, weight, stored)
                               : tn_weight_fill(engine, weight, stored->data, stored->tensor.dtype, 0));
    tn_stored_forget(stored);
    return TN_OK;
}

// An extension declares a submodule's parameters one after another.
static tn_status initialize_extensions(const tn_model *model) {
    const tn_weight *last = NULL;
    TN_EACH(weight, &model->weights) {
        if (!weight->declarer || weight->copy_of || model->sources->items[weight->index].stored ||
            (last && last->beside == weight->beside && last->declarer == weight->declarer))
            continue;
        tn_plugin_instance *extension = tn_instance_of((tn_instance *)weight->declarer);
        if (tn_weight_is_here(weight)) TN_TRY(TN_CALL(extension, extend, initialize, weight->beside));
        TN_TRY(tn_rounds_drain(weight->list, extension->caller.engine));
        last = weight;
    }
    return TN_OK;
}

// At the least, since the type that a frozen weight is stored in is not known yet.
static double bytes_of(const tn_model *model, const tn_weight *weight) {
    const bool narrow = tn_weight_is_narrow(weight);
    const bool coded = weight->quantizable && (model->quantized || weight->frozen_dtype == TN_4_BIT);
    const tn_group *pieces = weight->zero_stage == 3 ? model->instance->caller.engine->groups[TN_ZERO_GROUP] : NULL;
    return tn_weight_is_here(weight) ? (double)tn_own_piece(weight->master->count, pieces).count * (!narrow ? 4
                                                                                                    : coded ? 0.5
                                                                                                            : 2)
                                     : 0;
}

// Before any memory is taken, since the system may grant far more than it has.
static tn_status check_size(const tn_model *model, const tn_engine *engine) {
    const char *folder = model->folder;
    double bytes = 0;
    TN_EACH(weight, &model->weights) bytes += bytes_of(model, weight);
    if (engine->device->counting || model->on_demand || bytes <= (double)engine->device->memory_bytes) return TN_OK;
    return tn_refuse(engine->error,
                     "%s%s: the model's weights alone would take %.0f MiB, and there are %.0f; check its sizes, or "
                     "shard it over more ranks",
                     folder ? folder : model->instance->choice.options->origin.place, folder ? "/config.json" : "",
                     bytes / 0x1p20, (double)engine->device->memory_bytes / 0x1p20);
}

static tn_status fill_all(tn_model *model, const char *folder, const char *adapter, bool exact) {
    TN_TRY(tn_sources_find(model->sources, model, folder, adapter, exact));
    TN_EACH(weight, &model->weights) {
        // A folder that is quantized already says which matrices are to stay as they are.
        if (model->quantized && weight->frozen_dtype == TN_4_BIT) weight->frozen_dtype = 0;
        if (!model->on_demand || weight->declarer) TN_TRY(tn_model_fill_weight(model, weight));
    }
    return initialize_extensions(model);
}

static void close_files(void *sources) { tn_arena_free(&((tn_sources *)sources)->files); }

static tn_status load(tn_model *model, const char *folder, const char *adapter, bool exact) {
    tn_arena *arena = model->instance->home->arena;
    TN_TRY(check_size(model, model->instance->caller.engine));
    model->sources = tn_arena_allocate(
        arena, 1, (int64_t)sizeof(tn_sources) + model->weights.count * (int64_t)sizeof(tn_weight_source));
    if (!model->sources) return TN_FAILED;
    model->sources->files.error = arena->error;
    TN_TRY(tn_arena_defer(arena, close_files, model->sources));
    const tn_status status = fill_all(model, folder, adapter, exact);
    if (!model->on_demand) close_files(model->sources);
    return status;
}

tn_status tn_model_fill(tn_model *model) { return load(model, model->folder, model->adapter.folder, false); }

tn_status tn_model_restore(tn_model *model, const char *checkpoint) {
    return model->adapter.instance ? load(model, model->folder, checkpoint, true) : load(model, checkpoint, NULL, true);
}
