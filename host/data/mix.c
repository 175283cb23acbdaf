#include "host/data/mix.h"

#include "host/engine/batch.h"
#include "host/engine/values.h"
#include "host/plugins/lifetime.h"

typedef struct part {
    const tn_samples *samples;
    int64_t first, end; // its stretch
} part;

typedef struct mix {
    int64_t count;
    part parts[];
} mix;

// What one part has read of a batch.
typedef struct share {
    tn_batch batch;
    int64_t *indices, *rows, count;
} share;

static int64_t part_of(const mix *it, int64_t index, int64_t *own) {
    int64_t at = 0;
    while (at + 1 < it->count && index >= it->parts[at].end) at++;
    *own = (index - it->parts[at].first) % it->parts[at].samples->count;
    return at;
}

// This may be the thread that reads ahead, so the part works on the mix's engine.
static tn_status read_share(tn_instance *self, tn_plugin_instance *dataset, share *own) {
    tn_engine *engine = tn_engine_of(self);
    TN_TRY(tn_batch_set_ids(engine, &own->batch, own->indices, own->count));
    tn_instance_lend(dataset, dataset->home, engine);
    const tn_status status =
        dataset->module.tables.dataset.read(TN_SELF(dataset), own->indices, own->count, &own->batch);
    tn_instance_take_back(dataset);
    if (status == TN_OK && tn_batch_check(engine, &own->batch) == TN_OK) return engine->error->status;
    tn_report(engine->error, status ? status : TN_FAILED, "it failed without saying why");
    tn_locate(engine->error, "%s", dataset->key);
    return tn_failure(engine->error);
}

// What a batch of tokens means by lacking the field, or NULL if that has no meaning.
static tn_tensor *implied(tn_engine *engine, const tn_batch *batch, const char *name) {
    const tn_tensor *ids = tn_batch_field(batch, "input_ids");
    const bool positions = strcmp(name, "position_ids") == 0;
    const bool ones = !strcmp(name, "attention_mask") || !strcmp(name, "label_weights");
    if (!ids || ids->rank != 2 || !(positions || ones || !strcmp(name, "token_type_ids"))) return NULL;
    tn_tensor *field = tn_host_tensor(engine, TN_I64, ids->rank, ids->shape);
    for (int64_t i = 0; field && i < field->count; i++)
        ((int64_t *)tn_data(field))[i] = positions ? i % ids->shape[1] : ones;
    return field;
}

// Rows may differ in their last axis, which is padded.
static tn_status join_field(tn_engine *engine, const mix *it, const share *shares, const char *name, tn_tensor like,
                            tn_batch *batch) {
    tn_tensor **fields = tn_scope_allocate(engine, it->count, sizeof(tn_tensor *));
    const int32_t last = like.rank - 1;
    for (int64_t i = 0; fields && i < it->count; i++) {
        if (!shares[i].count) continue;
        const tn_tensor *field = fields[i] =
            tn_batch_field(&shares[i].batch, name) ?: implied(engine, &shares[i].batch, name);
        if (!field || field->rank != like.rank ||
            (last > 1 && memcmp(field->shape + 1, like.shape + 1, (size_t)(last - 1) * sizeof *like.shape) != 0))
            return tn_refuse(engine->error, "%s %s the field %s of the mix's other parts",
                             it->parts[i].samples->dataset->key, field ? "has another shape for" : "lacks", name);
        if (last) like.shape[last] = tn_max(like.shape[last], field->shape[last]);
        if (field->dtype != like.dtype) like.dtype = tn_min(field->dtype, like.dtype) <= TN_F64 ? TN_F32 : TN_I64;
    }
    tn_tensor *all = fields ? tn_host_tensor(engine, TN_F64, like.rank, like.shape) : NULL;
    if (!all) return tn_failure(engine->error);
    double *out = tn_data(all);
    const int64_t each = all->count / all->shape[0], width = last ? all->shape[last] : 1;
    for (int64_t i = 0; strcmp(name, "labels") == 0 && i < all->count; i++) out[i] = TN_IGNORED_LABEL;
    for (int64_t i = 0; i < it->count; i++) {
        const double *values = fields[i] ? tn_read(engine, fields[i], TN_F64) : NULL;
        const int64_t length = values && last ? fields[i]->shape[last] : 1;
        for (int64_t row = 0; values && row < shares[i].count; row++)
            for (int64_t at = 0; at < each; at += width, values += length)
                memcpy(out + shares[i].rows[row] * each + at, values, (size_t)length * sizeof *values);
    }
    return tn_edit(engine, all, like.dtype) ? tn_batch_set_field(engine, batch, name, all) : tn_failure(engine->error);
}

static tn_status read_shares(tn_instance *self, share *shares, const int64_t *indices, int64_t count, tn_batch *batch) {
    const mix *it = self->state;
    tn_engine *engine = tn_engine_of(self);
    for (share *own = shares; own < shares + it->count; own++) {
        if (!(own->indices = tn_scope_allocate(engine, 2 * count, sizeof *own->indices))) return TN_FAILED;
        own->rows = own->indices + count;
        for (int64_t row = 0, index; row < count; row++)
            if (part_of(it, indices[row], &index) == own - shares)
                own->rows[own->count] = row, own->indices[own->count++] = index;
        if (own->count) TN_TRY(read_share(self, it->parts[own - shares].samples->dataset, own));
    }
    for (const share *own = shares; own < shares + it->count; own++)
        for (int64_t i = 0; i < own->batch.field_count; i++) {
            const tn_field *field = &own->batch.fields[i];
            tn_tensor like = *field->tensor;
            like.shape[0] = count;
            if (!tn_batch_field(batch, field->name)) TN_TRY(join_field(engine, it, shares, field->name, like, batch));
        }
    return TN_OK;
}

static tn_status read_rows(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const mix *it = self->state;
    share *shares = tn_scope_allocate(tn_engine_of(self), it->count, sizeof *shares);
    const tn_status status = shares ? read_shares(self, shares, indices, count, batch) : TN_FAILED;
    for (int64_t i = 0; shares && i < it->count; i++) tn_batch_clear(&shares[i].batch);
    return status;
}

// A part without classes is a class, so that eval_fraction holds some of each out.
static int64_t class_of(tn_instance *self, int64_t index) {
    const mix *it = self->state;
    const int64_t at = part_of(it, index, &index);
    tn_plugin_instance *dataset = it->parts[at].samples->dataset;
    const int64_t own =
        dataset->module.tables.dataset.class_of ? dataset->module.tables.dataset.class_of(TN_SELF(dataset), index) : -1;
    return own < 0 ? at : own;
}

static tn_status describe(tn_instance *self, tn_data_info *info) {
    const mix *it = self->state;
    info->samples = it->parts[it->count - 1].end;
    return TN_OK;
}

static const tn_dataset_table table = {TN_DATASET_TABLE, describe, read_rows, class_of};
static const tn_table *const tables[] = {&table.table};
static const tn_plugin plugin = {TN_ABI, "mix", "1.0", "several datasets as one", .tables = TN_ARRAY(tables)};

tn_status tn_mix_open(tn_instances *instances, const tn_choice *choice, const tn_samples *parts, tn_samples *mixed) {
    tn_error *error = instances->arena->error;
    int64_t count = 0, longest = -1;
    double per_weight = 0;
    for (const tn_samples *set = parts; set; set = set->next, count++) {
        const tn_plugin_instance *dataset = set->dataset;
        if (set->count == TN_ENDLESS || tn_module_tables(&dataset->module) != tn_table_set("dataset"))
            return tn_refuse(error, "%s: a dataset that has hooks, or no end, cannot be part of a mix",
                             dataset->choice.options->origin.place);
        if (dataset->choice.weight > 0) per_weight = fmax(per_weight, (double)set->count / dataset->choice.weight);
    }
    mix *it = tn_arena_allocate(instances->arena, 1, (int64_t)sizeof *it + count * (int64_t)sizeof(part));
    if (!it) return TN_FAILED;
    for (const tn_samples *set = parts; set; set = set->next) {
        const double length = fmax(round(per_weight * set->dataset->choice.weight), (double)set->count);
        if (length + (double)mixed->count >= (double)TN_ENDLESS)
            return tn_refuse(error, "%s: the weights of train_dataset are too far apart",
                             choice->options->origin.place);
        if (set->longest > longest) longest = set->longest, mixed->longest_sample = mixed->count + set->longest_sample;
        it->parts[it->count++] = (part){set, mixed->count, mixed->count + (int64_t)length};
        mixed->count += (int64_t)length;
    }
    return (mixed->dataset = tn_instance_built_in(instances, &plugin, choice, it)) ? TN_OK : TN_FAILED;
}
