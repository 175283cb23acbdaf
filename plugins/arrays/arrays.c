// A safetensors file of named tensors with one row per sample, under transformers' conventions. The model's task says
// what the labels of tokens are. A causal language model's are unshifted in the file and default to the ids. An image's
// float labels [N,classes] must be probabilities. Other fields pass through.
#include <inttypes.h>
#include <stdio.h>
#include <tenter/dataset.h>
#include <tenter/model_config.h>

typedef struct arrays {
    const char *path;
    tn_batch *all;
    int64_t *classes; // of images or sequences, if each has one label
    int shifts;       // the labels are the next tokens
    char largest_place[512], classes_place[512];
} arrays;

static int is_float(const tn_tensor *tensor) { return tensor->dtype <= TN_F64; }

static int same_shape(const tn_tensor *a, const tn_tensor *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

// Checks a field of ids, and notes the largest.
static tn_status scan_ids(tn_instance *self, const char *name, tn_data_info *info) {
    arrays *dataset = self->state;
    tn_tensor *field = self->host->field(self, dataset->all, name);
    if (!field || !field->count) return TN_OK;
    if (is_float(field)) return self->host->fail(self, TN_BAD_INPUT, "%s: %s must be integers", dataset->path, name);
    const int64_t *ids = self->host->read(self, field, TN_I64), each = field->count / field->shape[0];
    for (int64_t i = 0; ids && i < field->count; i++) {
        const int ignored = ids[i] == TN_IGNORED_LABEL && strcmp(name, "labels") == 0;
        if (ignored || (ids[i] >= 0 && ids[i] <= info->largest_id)) continue;
        snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s: %s, sample %" PRId64 ", position %" PRId64,
                 dataset->path, name, i / each, i % each);
        if (ids[i] < 0 || ids[i] >= INT32_MAX)
            return self->host->fail(self, TN_BAD_INPUT, "%" PRId64 " (%s) is not a valid id", ids[i],
                                    dataset->largest_place);
        info->largest_id = ids[i];
    }
    return ids ? TN_OK : TN_FAILED;
}

static tn_status check_padding(tn_instance *self, tn_tensor *mask) {
    const arrays *dataset = self->state;
    const int64_t *kept = self->host->read(self, mask, TN_I64), length = mask->shape[1];
    for (int64_t i = 0; kept && i < mask->count; i++)
        if (i % length && kept[i] && !kept[i - 1])
            return self->host->fail(self, TN_BAD_INPUT,
                                    "%s: attention_mask, sample %" PRId64 ", position %" PRId64
                                    ": padding must be on the right",
                                    dataset->path, i / length, i % length);
    return kept ? TN_OK : TN_FAILED;
}

static void keep_classes(tn_instance *self, tn_tensor *labels) {
    arrays *dataset = self->state;
    const int64_t *classes = self->host->read(self, labels, TN_I64);
    dataset->classes = self->host->allocate(self, labels->count, sizeof *classes);
    if (classes && dataset->classes) memcpy(dataset->classes, classes, (size_t)labels->count * sizeof *classes);
}

// Of a classifier of tokens or of sequences. It goes first, since scan_ids has one place for the largest id.
static tn_status open_text_classes(tn_instance *self, int of_sequences, tn_data_info *info) {
    arrays *dataset = self->state;
    tn_tensor *labels = self->host->field(self, dataset->all, "labels");
    if (!labels) return TN_OK; // the criterion may read another field, and `host predict` needs none
    info->classes_place = dataset->classes_place;
    info->real_labels = of_sequences && is_float(labels);
    if (of_sequences && (info->real_labels ? labels->rank > 2 || !labels->count : labels->count != info->samples))
        return self->host->fail(self, TN_BAD_INPUT,
                                "%s: labels must be a class for each sample, or floats [samples] or [samples, labels]",
                                dataset->path);
    if (info->real_labels) {
        snprintf(dataset->classes_place, sizeof dataset->classes_place, "%s: labels", dataset->path);
        info->classes = labels->count / info->samples;
        return TN_OK;
    }
    if (of_sequences) keep_classes(self, labels);
    snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s: labels", dataset->path);
    if (scan_ids(self, "labels", info) != TN_OK) return TN_BAD_INPUT;
    memcpy(dataset->classes_place, dataset->largest_place, sizeof dataset->classes_place);
    info->classes = info->largest_id < 1 ? 2 : info->largest_id + 1;
    info->largest_id = -1;
    return TN_OK;
}

static tn_status open_tokens(tn_instance *self, const tn_tensor *ids, tn_data_info *info) {
    static const char *const per_token[] = {"labels", "label_weights", "attention_mask", "position_ids"};
    arrays *dataset = self->state;
    const int of_sequences = tn_has_task(self, TN_SEQUENCE_CLASSIFICATION),
              classifies = of_sequences || tn_has_task(self, TN_TOKEN_CLASSIFICATION);
    dataset->shifts = !classifies && !tn_has_task(self, TN_MASKED_LM);
    if (ids->rank != 2 || !ids->shape[1])
        return self->host->fail(self, TN_BAD_INPUT, "%s: input_ids must be [samples, tokens]", dataset->path);
    for (size_t i = of_sequences ? 2 : 0; i < sizeof per_token / sizeof *per_token; i++) {
        const tn_tensor *field = self->host->field(self, dataset->all, per_token[i]);
        if (field && !same_shape(field, ids))
            return self->host->fail(
                self, TN_BAD_INPUT, "%s: %s must have the shape of input_ids%s", dataset->path, per_token[i],
                i || field->rank > 1 ? "" : ", unless the model's task is " TN_SEQUENCE_CLASSIFICATION);
    }
    // transformers' collators take these for the labels.
    const char *other = self->host->field(self, dataset->all, "label") ? "label" : "label_ids";
    if (dataset->shifts && self->host->field(self, dataset->all, other) &&
        !self->host->field(self, dataset->all, "labels"))
        self->host->log(self, TN_WARNING, "%s has %s and no labels, so the targets are the next tokens of input_ids",
                        dataset->path, other);
    info->longest = ids->shape[1];
    tn_tensor *mask = self->host->field(self, dataset->all, "attention_mask");
    if (classifies && open_text_classes(self, of_sequences, info) != TN_OK) return TN_BAD_INPUT;
    if ((mask && check_padding(self, mask) != TN_OK) || scan_ids(self, "input_ids", info) != TN_OK) return TN_BAD_INPUT;
    return classifies ? TN_OK : scan_ids(self, "labels", info);
}

// Measurements and multi-label targets are floats too, and would train as classes without complaint. A row of zeros is
// a sample that does not count. The slack is for probabilities that were rounded to 16 bits or to a few digits.
static tn_status check_probabilities(tn_instance *self, tn_tensor *labels) {
    static const char advice[] =
        "classes must be integers, and numbers for the criteria mse and bce go in the field `targets`";
    const arrays *dataset = self->state;
    const int64_t classes = labels->rank == 2 ? labels->shape[1] : 0;
    if (classes < 2)
        return self->host->fail(self, TN_BAD_INPUT, "%s: float labels must be probabilities, [samples, classes]; %s",
                                dataset->path, advice);
    const float *row = self->host->read(self, labels, TN_F32);
    for (int64_t sample = 0; row && sample < labels->shape[0]; sample++, row += classes) {
        double sum = 0, least = 0;
        for (int64_t i = 0; i < classes; i++) sum += row[i], least = fmin(least, row[i]);
        if (least < 0 || !(sum == 0 || fabs(sum - 1) <= 0.02))
            return self->host->fail(
                self, TN_BAD_INPUT, "%s: float labels must be probabilities, but those of sample %" PRId64 " %s %g; %s",
                dataset->path, sample, least < 0 ? "include" : "add up to", least < 0 ? least : sum, advice);
    }
    return row ? TN_OK : TN_FAILED;
}

static tn_status open_classes(tn_instance *self, tn_tensor *labels, tn_data_info *info) {
    arrays *dataset = self->state;
    if (info->samples && !labels->count)
        return self->host->fail(self, TN_BAD_INPUT, "%s: labels is empty", dataset->path);
    if (is_float(labels)) {
        if (labels->count && check_probabilities(self, labels) != TN_OK) return TN_BAD_INPUT;
        info->largest_id = labels->shape[1] - 1;
        snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s: the last column of labels", dataset->path);
        return TN_OK;
    }
    if (labels->count == info->samples) keep_classes(self, labels);
    return scan_ids(self, "labels", info);
}

static tn_status open_arrays(tn_instance *self, tn_data_info *info) {
    arrays *dataset = self->state;
    const tn_host *host = self->host;
    if (!(dataset->all = tn_get_data(self)->map_arrays(self, dataset->path))) return TN_BAD_INPUT;
    info->samples = host->samples(self, dataset->all);
    info->largest_id_place = dataset->largest_place;
    const tn_tensor *ids = host->field(self, dataset->all, "input_ids"),
                    *images = host->field(self, dataset->all, "pixel_values");
    if (ids) return open_tokens(self, ids, info);
    if (images && (images->rank != 4 || (info->samples && !images->count)))
        return host->fail(self, TN_BAD_INPUT, "%s: pixel_values must be [samples, channels, height, width]",
                          dataset->path);
    if (images) info->channels = images->shape[1], info->height = images->shape[2], info->width = images->shape[3];
    tn_tensor *labels = host->field(self, dataset->all, "labels");
    return labels ? open_classes(self, labels, info) : TN_OK;
}

// A token's label is the next token's, unless that is padding or starts another document.
static tn_status shift_labels(tn_instance *self, tn_batch *batch, tn_tensor *ids) {
    const tn_host *host = self->host;
    tn_tensor *given = host->field(self, batch, "labels"), *mask = host->field(self, batch, "attention_mask");
    tn_tensor *positions = host->field(self, batch, "position_ids"),
              *weights = host->field(self, batch, "label_weights");
    tn_tensor *labels = host->new_tensor(self, TN_I64, 2, ids->shape);
    const int64_t *next = host->read(self, given ? given : ids, TN_I64),
                  *kept = mask ? host->read(self, mask, TN_I64) : NULL;
    const int64_t *places = positions ? host->read(self, positions, TN_I64) : NULL;
    int64_t *shifted = host->edit(self, labels, TN_I64);
    float *shares = weights ? host->edit(self, weights, TN_F32) : NULL;
    for (int64_t i = 0; next && shifted && i < ids->count; i++) {
        const int follows = (i + 1) % ids->shape[1] && (!kept || kept[i + 1]) &&
                            (!places || (uint64_t)places[i + 1] - (uint64_t)places[i] == 1);
        shifted[i] = follows ? next[i + 1] : TN_IGNORED_LABEL;
        if (shares && follows) shares[i] = shares[i + 1];
    }
    return host->set_field(self, batch, "labels", labels);
}

// Probabilities become a weight on each class.
static tn_status soften_labels(tn_instance *self, tn_batch *batch, tn_tensor *probabilities) {
    tn_tensor *labels = self->host->new_tensor(self, TN_I64, 2, probabilities->shape);
    int64_t *classes = self->host->edit(self, labels, TN_I64);
    for (int64_t i = 0; classes && i < labels->count; i++) classes[i] = i % labels->shape[1];
    self->host->set_field(self, batch, "label_weights", probabilities);
    return self->host->set_field(self, batch, "labels", labels);
}

static tn_status read_rows(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const arrays *dataset = self->state;
    if (tn_get_data(self)->copy_rows(self, batch, dataset->all, indices, count) != TN_OK) return TN_FAILED;
    tn_tensor *ids = self->host->field(self, batch, "input_ids"), *labels = self->host->field(self, batch, "labels");
    if (ids && labels && is_float(labels)) return self->host->edit(self, labels, TN_F32) ? TN_OK : TN_FAILED;
    if (ids) return dataset->shifts ? shift_labels(self, batch, ids) : TN_OK;
    return labels && is_float(labels) ? soften_labels(self, batch, labels) : TN_OK;
}

static int64_t class_of(tn_instance *self, int64_t index) {
    const arrays *dataset = self->state;
    return dataset->classes ? dataset->classes[index] : -1;
}

static const tn_option options[] = {TN_PATH(arrays, path, NULL, "the safetensors file")};
static const tn_dataset_table dataset_table = {
    .table = TN_DATASET_TABLE, .open = open_arrays, .read = read_rows, .class_of = class_of};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "arrays",
    .version = "1.0",
    .summary = "a safetensors file of token ids or images, one row per sample",
    .state_size = sizeof(arrays),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
