// Mixup blends each image with a partner, and cutmix pastes in a box of the partner. Either way the labels become a
// soft target, weighted by how much of each image is left. A sample's partner is its mirror in the batch; the middle
// one of an odd batch is its own, and so stays as it is.
#include <tenter/plugin.h>

typedef struct mixup {
    double alpha, cutmix_alpha, switch_probability, probability;
} mixup;

// The partner's pixels in [top, bottom) x [left, right) get the weight `share`.
typedef struct region {
    int64_t top, bottom, left, right;
    float share;
} region;

// A span of `fraction` of `size` around a random centre, cut off at the edges.
static void draw_span(double centre, double fraction, int64_t size, int64_t *start, int64_t *end) {
    *start = llround(fmax(centre - fraction / 2, 0) * (double)size);
    *end = llround(fmin(centre + fraction / 2, 1) * (double)size);
}

static region draw_region(tn_instance *self, tn_random *random, int64_t height, int64_t width) {
    const mixup *options = self->state;
    const tn_host *host = self->host;
    const int cut =
        options->cutmix_alpha > 0 && (options->alpha == 0 || host->uniform(random) < options->switch_probability);
    const double alpha = cut ? options->cutmix_alpha : options->alpha, share = host->beta(random, alpha, alpha);
    region box = {0, height, 0, width, cut ? 1 : (float)share};
    if (cut) draw_span(host->uniform(random), sqrt(share), height, &box.top, &box.bottom);
    if (cut) draw_span(host->uniform(random), sqrt(share), width, &box.left, &box.right);
    return box;
}

static tn_status mix_images(tn_instance *self, tn_tensor *images, region box) {
    const float *before = self->host->read(self, images, TN_F32);
    float *after = self->host->edit(self, images, TN_F32);
    if (!before || !after) return TN_FAILED;
    const int64_t samples = images->shape[0], channels = images->shape[1], height = images->shape[2],
                  width = images->shape[3];
    for (int64_t plane = 0; plane < samples * channels; plane++) {
        const int64_t partner = (samples - 1 - plane / channels) * channels + plane % channels;
        float *own = after + plane * height * width;
        const float *other = before + partner * height * width;
        for (int64_t y = box.top; y < box.bottom; y++)
            for (int64_t i = y * width + box.left; i < y * width + box.right; i++)
                own[i] = (1 - box.share) * own[i] + box.share * other[i];
    }
    return TN_OK;
}

// Each sample keeps its own labels, soft already or not, and gains its partner's.
static tn_status mix_labels(tn_instance *self, tn_batch *batch, float share) {
    const tn_host *host = self->host;
    tn_tensor *labels = host->require(self, batch, "labels"), *weights = host->field(self, batch, "label_weights");
    if (!labels) return TN_BAD_INPUT;
    const int64_t samples = labels->shape[0], each = labels->count / samples, shape[] = {samples, 2 * each};
    if (weights ? weights->count != labels->count : each != 1)
        return host->fail(self, TN_BAD_INPUT, "it needs one label for each image, or labels with label_weights");
    tn_tensor *both = host->new_tensor(self, TN_I64, 2, shape), *shares = host->new_tensor(self, TN_F32, 2, shape);
    const int64_t *ids = host->read(self, labels, TN_I64);
    const float *given = weights ? host->read(self, weights, TN_F32) : NULL;
    int64_t *new_ids = host->edit(self, both, TN_I64);
    float *new_weights = host->edit(self, shares, TN_F32);
    for (int64_t i = 0; ids && new_ids && new_weights && i < both->count; i++) {
        const int64_t sample = i / (2 * each), of_partner = i / each % 2;
        const int64_t from = (of_partner ? samples - 1 - sample : sample) * each + i % each;
        new_ids[i] = ids[from];
        new_weights[i] = (given ? given[from] : 1) * (of_partner ? share : 1 - share);
    }
    host->set_field(self, batch, "labels", both);
    return host->set_field(self, batch, "label_weights", shares);
}

static tn_status process(tn_instance *self, tn_batch *batch) {
    const mixup *options = self->state;
    tn_tensor *images = self->host->require(self, batch, "pixel_values");
    if (!images || images->rank != 4) return self->host->fail(self, TN_BAD_INPUT, "pixel_values must be [B,C,H,W]");
    tn_random random = self->host->random(self, batch, TN_WHOLE_BATCH);
    if (!images->count || options->alpha + options->cutmix_alpha == 0 ||
        self->host->uniform(&random) >= options->probability)
        return TN_OK;
    const int64_t height = images->shape[2], width = images->shape[3];
    const region box = draw_region(self, &random, height, width);
    const float area = (float)((box.bottom - box.top) * (box.right - box.left)) / (float)(height * width);
    return mix_images(self, images, box) == TN_OK ? mix_labels(self, batch, area * box.share) : TN_FAILED;
}

static const tn_option options[] = {
    TN_NUMBER(mixup, alpha, "0.2", 0, 1e6, "mixup's blend is drawn from Beta(alpha, alpha); 0 is off"),
    TN_NUMBER(mixup, cutmix_alpha, "0", 0, 1e6, "the same for the area of cutmix's box"),
    TN_NUMBER(mixup, switch_probability, "0.5", 0, 1, "of cutmix rather than mixup, when both are on"),
    TN_NUMBER(mixup, probability, "1", 0, 1, "that a batch is mixed at all"),
};
static const tn_process_table process_table = {.table = TN_PROCESS_TABLE, .process = process};
static const tn_table *const tables[] = {&process_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "mixup",
    .version = "1.0",
    .summary = "mixes pairs of images and their labels, by mixup or cutmix",
    .flags = TN_COUPLES_ROWS | TN_MAY_RUN_AHEAD,
    .state_size = sizeof(mixup),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
