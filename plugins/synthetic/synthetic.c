// Random tokens, or random images and classes: for timing a model, or trying a plugin, with no data at hand.
#include <tenter/dataset.h>
#include <tenter/model_config.h>

typedef struct synthetic {
    int64_t samples, classes, seq_len, min_seq_len, image_size, channels;
    int of_sequences, of_tokens; // the model classifies those, into two classes
} synthetic;

static tn_status open_dataset(tn_instance *self, tn_data_info *info) {
    synthetic *data = self->state;
    data->of_sequences = tn_has_task(self, TN_SEQUENCE_CLASSIFICATION);
    data->of_tokens = tn_has_task(self, TN_TOKEN_CLASSIFICATION);
    if (data->min_seq_len > data->seq_len) return self->host->fail(self, TN_BAD_INPUT, "min_seq_len is above seq_len");
    if (!data->seq_len == !data->image_size)
        return self->host->fail(self, TN_BAD_INPUT, "give seq_len for tokens, or image_size for images");
    info->samples = data->samples;
    info->largest_id = data->classes - 1;
    info->longest = data->seq_len;
    info->height = info->width = data->image_size;
    info->channels = data->image_size ? data->channels : 0;
    return TN_OK;
}

static void *add_field(tn_instance *self, tn_batch *batch, const char *name, tn_dtype dtype, int32_t rank,
                       const int64_t *shape) {
    tn_tensor *tensor = self->host->new_tensor(self, dtype, rank, shape);
    return self->host->set_field(self, batch, name, tensor) == TN_OK ? self->host->edit(self, tensor, dtype) : NULL;
}

static int32_t draw_class(tn_instance *self, tn_random *random) {
    return (int32_t)(self->host->uniform(random) * (double)((const synthetic *)self->state)->classes);
}

static tn_status read_tokens(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const synthetic *data = self->state;
    const int64_t length = data->seq_len, shape[] = {count, length};
    int32_t *ids = add_field(self, batch, "input_ids", TN_I32, 2, shape),
            *labels = add_field(self, batch, "labels", TN_I32, data->of_sequences ? 1 : 2, shape),
            *mask = data->min_seq_len ? add_field(self, batch, "attention_mask", TN_I32, 2, shape) : NULL;
    if (!ids || !labels || (data->min_seq_len && !mask)) return TN_FAILED;
    for (int64_t row = 0; row < count; row++) {
        tn_random random = {(uint64_t)indices[row], 0};
        const int64_t padding =
            mask ? (int64_t)(self->host->uniform(&random) * (double)(length - data->min_seq_len + 1)) : 0;
        int32_t next = draw_class(self, &random);
        for (int64_t t = 0, i = row * length; t < length; t++, i++) {
            ids[i] = next;
            next = draw_class(self, &random);
            if (mask) mask[i] = t < length - padding;
            if (!data->of_sequences)
                labels[i] = t >= length - padding ? TN_IGNORED_LABEL : data->of_tokens ? next % 2 : next;
        }
        if (data->of_sequences) labels[row] = next % 2;
    }
    return TN_OK;
}

static tn_status read_images(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const synthetic *data = self->state;
    const int64_t shape[] = {count, data->channels, data->image_size, data->image_size};
    float *pixel = add_field(self, batch, "pixel_values", TN_F32, 4, shape);
    int32_t *labels = add_field(self, batch, "labels", TN_I32, 1, shape);
    if (!pixel || !labels) return TN_FAILED;
    for (int64_t row = 0; row < count; row++) {
        tn_random random = {(uint64_t)indices[row], 0};
        labels[row] = draw_class(self, &random);
        for (int64_t i = 0; i < shape[1] * shape[2] * shape[3]; i++)
            *pixel++ = (float)(2 * self->host->uniform(&random) - 1);
    }
    return TN_OK;
}

static tn_status read_samples(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    return (((const synthetic *)self->state)->seq_len ? read_tokens : read_images)(self, indices, count, batch);
}

static const tn_option options[] = {
    TN_INTEGER(synthetic, samples, "1000000", 1, 1e15, "how many there are"),
    TN_INTEGER(synthetic, classes, NULL, 1, 1e9, "token ids, or classes of images"),
    TN_INTEGER(synthetic, seq_len, "", 1, 1e9, "tokens in a sample"),
    TN_INTEGER(synthetic, min_seq_len, "", 1, 1e9, "with this, a sample has from that many on, and is padded"),
    TN_INTEGER(synthetic, image_size, "", 1, 1e5, "the height and width of an image"),
    TN_INTEGER(synthetic, channels, "3", 1, 1e4, "of an image"),
};
static const tn_dataset_table dataset = {.table = TN_DATASET_TABLE, .open = open_dataset, .read = read_samples};
static const tn_table *const tables[] = {&dataset.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "synthetic",
    .version = "1.0",
    .summary = "random tokens or images",
    .state_size = sizeof(synthetic),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
