// Reshapes a dataset's fields into what the model wants, in training and in evaluation. The steps run in the order of
// the options below; for another order, list the hook twice.
#include <tenter/plugin.h>

typedef struct data_process {
    tn_list select, rename, fields;
    double scale;
    tn_list mean, std, cast;
    int64_t truncate;
} data_process;

static int contains(const tn_list *list, const char *name) {
    for (int64_t i = 0; i < list->count; i++)
        if (strcmp(list->texts[i], name) == 0) return 1;
    return 0;
}

static tn_status select_fields(tn_instance *self, tn_batch *batch, const tn_list *kept) {
    for (int64_t i = 0; i < kept->count; i++)
        if (!self->host->require(self, batch, kept->texts[i])) return TN_BAD_INPUT;
    const char *name;
    for (int64_t i = 0; kept->count && (name = self->host->field_name(self, batch, i));) {
        if (contains(kept, name))
            i++;
        else if (self->host->set_field(self, batch, name, NULL) != TN_OK)
            return TN_FAILED;
    }
    return TN_OK;
}

static tn_status rename_field(tn_instance *self, tn_batch *batch, const char *from, const char *to) {
    const tn_host *host = self->host;
    tn_tensor *tensor = host->require(self, batch, from);
    if (!tensor) return TN_BAD_INPUT;
    if (host->field(self, batch, to))
        return host->fail(self, TN_BAD_INPUT, "renaming %s would replace the field %s; drop that with select first",
                          from, to);
    host->set_field(self, batch, to, tensor);
    return host->set_field(self, batch, from, NULL);
}

// One value serves all channels.
static double for_channel(const tn_list *list, int64_t channel, double otherwise) {
    return list->count ? list->numbers[channel % list->count] : otherwise;
}

static tn_status normalize(tn_instance *self, tn_batch *batch, const char *name) {
    const data_process *options = self->state;
    tn_tensor *tensor = self->host->require(self, batch, name);
    float *values = self->host->edit(self, tensor, TN_F32);
    if (!tensor || !values) return TN_FAILED;
    const int64_t channels = tensor->rank > 1 ? tensor->shape[1] : 1, planes = tensor->shape[0] * channels;
    if ((options->mean.count > 1 && options->mean.count != channels) ||
        (options->std.count > 1 && options->std.count != channels))
        return self->host->fail(self, TN_BAD_INPUT,
                                "mean and std need one value, or one for each of the %lld channels of %s",
                                (long long)channels, name);
    for (int64_t plane = 0; plane < planes; plane++) {
        const double mean = for_channel(&options->mean, plane % channels, 0),
                     std = for_channel(&options->std, plane % channels, 1);
        for (int64_t left = tensor->count / planes; left > 0; left--, values++)
            *values = (float)((*values * options->scale - mean) / std);
    }
    return TN_OK;
}

#define TYPE_NAMES "float32|bfloat16|float16|float64|int64|int32|int16|int8|uint32|uint16|uint8"

// The names are in the order of the types' numbers.
static tn_dtype type_named(const char *name) {
    const size_t length = strlen(name);
    tn_dtype type = TN_F32;
    for (const char *at = TYPE_NAMES; strncmp(at, name, length) != 0 || (at[length] && at[length] != '|'); type++)
        at += strcspn(at, "|") + 1;
    return type;
}

static tn_status process(tn_instance *self, tn_batch *batch) {
    const data_process *options = self->state;
    const tn_host *host = self->host;
    const int rescale = options->scale != 1 || options->mean.count || options->std.count;
    tn_status status = select_fields(self, batch, &options->select);
    for (int64_t i = 0; i < options->rename.count && status == TN_OK; i++)
        status = rename_field(self, batch, options->rename.keys[i], options->rename.texts[i]);
    for (int64_t i = 0; rescale && i < options->fields.count && status == TN_OK; i++)
        status = normalize(self, batch, options->fields.texts[i]);
    for (int64_t i = 0; i < options->cast.count && status == TN_OK; i++)
        if (!host->edit(self, host->require(self, batch, options->cast.keys[i]), type_named(options->cast.texts[i])))
            status = TN_FAILED;
    return options->truncate && status == TN_OK ? host->truncate(self, batch, options->truncate) : status;
}

static const tn_option options[] = {
    TN_TEXTS(data_process, select, "", NULL, "keep only these fields"),
    TN_PAIRS(data_process, rename, "", NULL, "{old: new}"),
    TN_TEXTS(data_process, fields, "pixel_values", NULL, "the fields that become (x * scale - mean) / std"),
    TN_NUMBER(data_process, scale, "1", -INFINITY, INFINITY, "see fields"),
    TN_NUMBERS(data_process, mean, "", -INFINITY, INFINITY, "one value, or one per channel"),
    TN_NUMBERS(data_process, std, "", 1e-30, INFINITY, "one value, or one per channel"),
    TN_PAIRS(data_process, cast, "", TYPE_NAMES, "{field: type}"),
    TN_INTEGER(data_process, truncate, "", 1, INFINITY, "keep this many positions of each sequence"),
};
static const tn_process_table process_table = {.table = TN_PROCESS_TABLE, .in_evaluation = 1, .process = process};
static const tn_table *const tables[] = {&process_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "data-process",
    .version = "1.0",
    .summary = "selects, renames, scales, normalises, casts and truncates fields",
    .flags = TN_MAY_RUN_AHEAD,
    .state_size = sizeof(data_process),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
