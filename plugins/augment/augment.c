// Flips each image left to right by chance, and crops it at random from a padded copy. Each sample has its own random
// stream, so the result does not depend on the batch that it is in.
#include <tenter/plugin.h>

typedef struct augment {
    double flip;
    int64_t padding;
    double fill;
} augment;

// In [-padding, padding].
static int64_t draw_shift(tn_instance *self, tn_random *random) {
    const augment *options = self->state;
    return (int64_t)(self->host->uniform(random) * (double)(2 * options->padding + 1)) - options->padding;
}

static tn_status process(tn_instance *self, tn_batch *batch) {
    const augment *options = self->state;
    const tn_host *host = self->host;
    tn_tensor *images = host->require(self, batch, "pixel_values");
    if (!images || images->rank != 4) return host->fail(self, TN_BAD_INPUT, "pixel_values must be [B,C,H,W]");
    const float *before = host->read(self, images, TN_F32);
    float *after = host->edit(self, images, TN_F32);
    if (!before || !after) return TN_FAILED;
    const int64_t channels = images->shape[1], height = images->shape[2], width = images->shape[3];
    for (int64_t sample = 0; sample < images->shape[0]; sample++) {
        tn_random random = host->random(self, batch, sample);
        const int flipped = host->uniform(&random) < options->flip;
        const int64_t down = draw_shift(self, &random), right = draw_shift(self, &random);
        for (int64_t plane = sample * channels; plane < (sample + 1) * channels; plane++)
            for (int64_t y = down; y < down + height; y++)
                for (int64_t x = right; x < right + width; x++) {
                    const int inside = y >= 0 && y < height && x >= 0 && x < width;
                    *after++ = inside ? before[(plane * height + y) * width + (flipped ? width - 1 - x : x)]
                                      : (float)options->fill;
                }
    }
    return TN_OK;
}

static const tn_option options[] = {
    TN_NUMBER(augment, flip, "0.5", 0, 1, "the probability of a horizontal flip"),
    TN_INTEGER(augment, padding, "0", 0, 1e6, "pixels added on each side before cropping back to size; 0 is off"),
    TN_NUMBER(augment, fill, "0", -INFINITY, INFINITY, "their value"),
};
static const tn_process_table process_table = {.table = TN_PROCESS_TABLE, .process = process};
static const tn_table *const tables[] = {&process_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "augment",
    .version = "1.0",
    .summary = "flips and crops training images at random",
    .flags = TN_MAY_RUN_AHEAD,
    .state_size = sizeof(augment),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
