// A folder that holds a folder of JPEG, PNG and WebP images for each class. Memory holds only their paths: a batch is
// decoded when it is read, on a few threads.
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <tenter/dataset.h>
#include <tenter/model_config.h>

#include "listing.h"
#include "recipe.h"
#include "workers.h"

typedef struct image_folder {
    const char *path;
    int64_t size;
    const char *resample;
    double scale;
    tn_list mean, std, more_extensions;
    int64_t verify, workers;

    listing list;
    int64_t *labels; // by class
    recipe how;
    float shades[3][256]; // what each byte becomes, by channel
} image_folder;

typedef struct full_path {
    char text[PATH_MAX];
} full_path;

static full_path path_of(const image_folder *dataset, int64_t index) {
    full_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", dataset->path, dataset->list.images[index].path);
    return path;
}

static tn_status refuse(tn_instance *self, int64_t index, const problem *why) {
    return self->host->fail(self, why->status, "%s %s", path_of(self->state, index).text, why->text);
}

// The caller frees picture->memory.
static bool load(const image_folder *dataset, int64_t index, image *picture, problem *why) {
    const recipe *how = &dataset->how;
    if (!decode(path_of(dataset, index).text, how->channels, picture, why)) return false;
    if (how->crop_pct) return resize_and_crop(picture, how->size[DOWN], how->crop_pct, how->filter, why);
    if (how->resizes) return resize(picture, how->size, how->filter, why);
    return memcmp(picture->size, how->size, sizeof how->size) == 0 ||
           complain(why, TN_BAD_INPUT,
                    "is %" PRId64 " x %" PRId64
                    " pixels, not the model's size, and do_resize is off; give the dataset a size",
                    picture->size[ACROSS], picture->size[DOWN]);
}

// Before the run, which a bad file would otherwise end part-way.
static bool check_image(const void *context, int64_t index, problem *why) {
    const image_folder *dataset = context;
    if (!dataset->verify) return check_signature(path_of(dataset, index).text, why);
    image picture = {0};
    const bool loaded = load(dataset, index, &picture, why);
    free(picture.memory);
    return loaded;
}

static tn_status open_folder(tn_instance *self, tn_data_info *info) {
    image_folder *dataset = self->state;
    const listing *list = &dataset->list;
    const recipe *how = &dataset->how;
    const overrides given = {dataset->size, dataset->resample, dataset->scale, dataset->mean, dataset->std};
    if (recipe_settle(self, &given, &dataset->how) != TN_OK ||
        list_images(self, dataset->path, &dataset->more_extensions, &dataset->list) != TN_OK)
        return TN_BAD_INPUT;
    dataset->labels = self->host->allocate(self, list->class_count, sizeof *dataset->labels);
    if (tn_get_model_config(self)->label_classes(self, dataset->path, (const char *const *)list->classes,
                                                 list->class_count, dataset->labels) != TN_OK)
        return TN_BAD_INPUT;
    problem why;
    const int64_t bad = share_out(dataset->workers, check_image, dataset, list->image_count, &why);
    if (bad >= 0) return refuse(self, bad, &why);
    // In the precision of each of transformers' steps.
    for (int c = 0; c < how->channels; c++)
        for (int byte = 0; byte < 256; byte++)
            dataset->shades[c][byte] = ((float)(byte * how->scale) - (float)how->mean[c]) / (float)how->std[c];
    info->samples = list->image_count;
    info->channels = how->channels;
    info->height = how->size[DOWN];
    info->width = how->size[ACROSS];
    info->largest_id_place = dataset->path;
    for (int64_t i = 0; i < list->class_count; i++)
        if (dataset->labels[i] > info->largest_id) info->largest_id = dataset->labels[i];
    return TN_OK;
}

static int64_t class_of(tn_instance *self, int64_t index) {
    const image_folder *dataset = self->state;
    return dataset->labels[dataset->list.images[index].class];
}

typedef struct rows {
    const image_folder *dataset;
    const int64_t *indices;
    float *pixels; // [count,C,H,W]
} rows;

static bool load_row(const void *context, int64_t row, problem *why) {
    const rows *batch = context;
    const image_folder *dataset = batch->dataset;
    const recipe *how = &dataset->how;
    image picture = {0};
    const bool loaded = load(dataset, batch->indices[row], &picture, why);
    float *to = batch->pixels + row * how->channels * how->size[DOWN] * how->size[ACROSS];
    for (int c = 0; loaded && c < how->channels; c++)
        for (int64_t y = 0; y < how->size[DOWN]; y++)
            for (int64_t x = 0; x < how->size[ACROSS]; x++)
                *to++ = dataset->shades[c][picture.corner[y * picture.step[DOWN] + x * picture.step[ACROSS] + c]];
    free(picture.memory);
    return loaded;
}

static tn_status read_images(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const image_folder *dataset = self->state;
    const tn_host *host = self->host;
    const int64_t shape[] = {count, dataset->how.channels, dataset->how.size[DOWN], dataset->how.size[ACROSS]};
    tn_tensor *images = host->new_tensor(self, TN_F32, 4, shape), *labels = host->new_tensor(self, TN_I64, 1, &count);
    int64_t *classes = host->edit(self, labels, TN_I64);
    const rows wanted = {dataset, indices, host->edit(self, images, TN_F32)};
    if (!classes || !wanted.pixels) return TN_FAILED;
    problem why;
    const int64_t bad = share_out(dataset->workers, load_row, &wanted, count, &why);
    if (bad >= 0) return refuse(self, indices[bad], &why);
    for (int64_t i = 0; i < count; i++) classes[i] = class_of(self, indices[i]);
    host->set_field(self, batch, "pixel_values", images);
    return host->set_field(self, batch, "labels", labels);
}

static void destroy(tn_instance *self) { listing_free(&((const image_folder *)self->state)->list); }

static const tn_option options[] = {
    TN_PATH(image_folder, path, NULL, "the folder that holds a folder for each class"),
    TN_TEXTS(image_folder, more_extensions, "", NULL,
             "of files that count as images besides JPEG and PNG, such as webp"),
    TN_INTEGER(image_folder, size, "", 1, LARGEST_SIDE, "the side that images are resized to; by default the model's"),
    TN_TEXT(image_folder, resample, "", FILTER_NAMES, "the filter that resizes; by default the model's, or bilinear"),
    TN_NUMBER(image_folder, scale, "", 1e-30, 1e30, "multiplies each byte; by default the model's, or 1 / 255"),
    TN_NUMBERS(image_folder, mean, "", -1e30, 1e30, "then taken from each channel; by default the model's, or 0.5"),
    TN_NUMBERS(image_folder, std, "", 1e-30, 1e30, "then divides each channel; by default the model's, or 0.5"),
    TN_FLAG(image_folder, verify, "false", "decode every image at the start, not only look at its first bytes"),
    TN_INTEGER(image_folder, workers, "4", 1, MOST_WORKERS, "threads that decode a batch"),
};
static const tn_dataset_table dataset_table = {
    .table = TN_DATASET_TABLE, .open = open_folder, .read = read_images, .class_of = class_of};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "image-folder",
    .version = "1.0",
    .summary = "JPEG, PNG and WebP images in a folder for each class",
    .state_size = sizeof(image_folder),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .destroy = destroy,
};
