// Images and labels in MNIST's IDX format, gzipped or not: two zero bytes, a type, a rank, big-endian sizes, and the
// values. Images are [N,H,W] or [N,H,W,C] bytes, and become (x / 255 - mean) / std.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <tenter/dataset.h>
#include <unistd.h>
#include <zlib.h>

// The values are kept in memory; the largest published set has 6 GiB. Deflate cannot shrink data any further.
#define MOST_VALUES (INT64_C(16) << 30)
enum { MOST_COMPRESSION = 1032 };

typedef struct array {
    int64_t rank, shape[4];
    uint8_t *values; // malloc'ed
} array;

typedef struct idx {
    const char *images, *labels;
    double mean, std;
    array pixels, classes;
    char largest_place[512];
} idx;

// Memory grows with what the file really holds, whatever its header claims.
static const char *read_values(gzFile file, int64_t count, array *out) {
    for (int64_t have = 0; have < count;) {
        const int64_t more = have + (1 << 20) < count - have ? have + (1 << 20) : count - have;
        uint8_t *grown = realloc(out->values, (size_t)(have + more));
        if (!grown) return "does not fit in memory";
        out->values = grown;
        if (gzfread(grown + have, 1, (size_t)more, file) != (size_t)more) return "is truncated or damaged";
        have += more;
    }
    // Reading on to the end also checks gzip's checksum.
    int status;
    if (gzgetc(file) != -1) return "is longer than its header says";
    gzerror(file, &status);
    return status == Z_OK ? NULL : "is truncated or damaged";
}

// Returns what is wrong with the file, or NULL.
static const char *read_array(gzFile file, int64_t file_bytes, array *out) {
    enum { UNSIGNED_BYTE = 8 };
    uint8_t word[4];
    if (gzread(file, word, sizeof word) != sizeof word) return "is truncated or damaged";
    if (word[0] || word[1] || word[3] < 1 || word[3] > 4) return "is not an IDX file";
    if (word[2] != UNSIGNED_BYTE) return "holds values other than unsigned bytes";
    out->rank = word[3];
    out->shape[3] = 1;
    int64_t count = 1;
    for (int64_t i = 0; i < out->rank; i++) {
        if (gzread(file, word, sizeof word) != sizeof word) return "is truncated or damaged";
        out->shape[i] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
        if (__builtin_mul_overflow(count, out->shape[i], &count) || !count) return "has an impossible size";
    }
    if (count / (gzdirect(file) ? 1 : MOST_COMPRESSION) > file_bytes)
        return "is truncated or damaged: it is too short for the sizes in its header";
    return count > MOST_VALUES ? "is larger than the limit of 16 GiB" : read_values(file, count, out);
}

static tn_status load(tn_instance *self, const char *path, array *out) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // or a FIFO would hang
    if (descriptor < 0) return self->host->fail(self, TN_BAD_INPUT, "cannot read %s: %s", path, strerror(errno));
    struct stat about;
    const int regular = fstat(descriptor, &about) == 0 && S_ISREG(about.st_mode);
    gzFile file = regular ? gzdopen(descriptor, "rb") : NULL;
    const char *problem = file      ? read_array(file, about.st_size, out)
                          : regular ? "does not fit in memory"
                                    : "is not a regular file";
    if (file)
        gzclose(file);
    else
        close(descriptor);
    return problem ? self->host->fail(self, TN_BAD_INPUT, "%s %s", path, problem) : TN_OK;
}

static tn_status open_files(tn_instance *self, tn_data_info *info) {
    idx *dataset = self->state;
    const array *pixels = &dataset->pixels, *classes = &dataset->classes;
    if (load(self, dataset->images, &dataset->pixels) != TN_OK ||
        load(self, dataset->labels, &dataset->classes) != TN_OK)
        return TN_BAD_INPUT;
    if (pixels->rank < 3) return self->host->fail(self, TN_BAD_INPUT, "%s does not hold images", dataset->images);
    if (classes->rank != 1 || classes->shape[0] != pixels->shape[0])
        return self->host->fail(self, TN_BAD_INPUT,
                                "%s does not hold one label for each of the %" PRId64 " images of %s", dataset->labels,
                                pixels->shape[0], dataset->images);
    info->samples = pixels->shape[0];
    info->height = pixels->shape[1];
    info->width = pixels->shape[2];
    info->channels = pixels->shape[3];
    info->largest_id_place = dataset->largest_place;
    for (int64_t i = 0; i < info->samples; i++) {
        if (classes->values[i] <= info->largest_id) continue;
        info->largest_id = classes->values[i];
        snprintf(dataset->largest_place, sizeof dataset->largest_place, "%s, sample %" PRId64, dataset->labels, i);
    }
    return TN_OK;
}

static tn_status read_images(tn_instance *self, const int64_t *indices, int64_t count, tn_batch *batch) {
    const idx *dataset = self->state;
    const tn_host *host = self->host;
    const int64_t *size = dataset->pixels.shape, area = size[1] * size[2], channels = size[3];
    const int64_t shape[] = {count, channels, size[1], size[2]};
    tn_tensor *images = host->new_tensor(self, TN_F32, 4, shape), *labels = host->new_tensor(self, TN_I64, 1, &count);
    float *pixels = host->edit(self, images, TN_F32), shades[256];
    int64_t *classes = host->edit(self, labels, TN_I64);
    if (!pixels || !classes) return TN_FAILED;
    for (int byte = 0; byte < 256; byte++) shades[byte] = (float)((byte / 255.0 - dataset->mean) / dataset->std);
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *image = dataset->pixels.values + indices[i] * area * channels;
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t at = 0; at < area; at++) *pixels++ = shades[image[at * channels + channel]];
        classes[i] = dataset->classes.values[indices[i]];
    }
    host->set_field(self, batch, "pixel_values", images);
    return host->set_field(self, batch, "labels", labels);
}

static int64_t class_of(tn_instance *self, int64_t index) { return ((const idx *)self->state)->classes.values[index]; }

static void destroy(tn_instance *self) {
    const idx *dataset = self->state;
    free(dataset->pixels.values);
    free(dataset->classes.values);
}

static const tn_option options[] = {
    TN_PATH(idx, images, NULL, "the IDX file of images"),
    TN_PATH(idx, labels, NULL, "the IDX file of labels"),
    TN_NUMBER(idx, mean, "0.5", -INFINITY, INFINITY, "taken from pixels once they are scaled to 0..1"),
    TN_NUMBER(idx, std, "0.5", 1e-30, INFINITY, "what they are then divided by"),
};
static const tn_dataset_table dataset_table = {
    .table = TN_DATASET_TABLE, .open = open_files, .read = read_images, .class_of = class_of};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "idx",
    .version = "1.0",
    .summary = "images and labels in MNIST's IDX format",
    .state_size = sizeof(idx),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .destroy = destroy,
};
