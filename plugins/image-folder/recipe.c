#include "recipe.h"

#include <jansson.h>
#include <stdlib.h>
#include <strings.h>
#include <tenter/model_config.h>

static const char file_name[] = "preprocessor_config.json";
// A processor that bundles several keeps the same settings under this key of this file, which then takes precedence.
static const char bundle_name[] = "processor_config.json", bundle_key[] = "image_processor";

enum { UNCROPPED_SIDE = 384 }; // ConvNext's default, from which on it stretches an image and does not crop it

typedef struct source {
    tn_instance *self;
    const char *place;
    json_t *json; // NULL if there is no such file
} source;

static source open_source(tn_instance *self, const char *file) {
    source opened = {.self = self};
    const char *text = tn_get_model_config(self)->read(self, file, &opened.place);
    if (text && !(opened.json = json_loads(text, 0, NULL))) self->host->fail(self, TN_FAILED, "out of memory");
    return opened;
}

// A null counts as absent.
static json_t *value_of(const source *from, const char *key) {
    json_t *value = json_object_get(from->json, key);
    return json_is_null(value) ? NULL : value;
}

static bool refuse(const source *from, const char *key, const char *complaint) {
    char *value = json_dumps(value_of(from, key), JSON_ENCODE_ANY);
    from->self->host->fail(from->self, TN_BAD_INPUT, "%s: %s: %.100s %s", from->place, key, value ? value : "",
                           complaint);
    free(value);
    return false;
}

// As in a run file, quotes do not matter around a flag or a number. These give -1 and NaN for anything else.
static int flag_in(const json_t *value) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    for (int i = 0; json_is_string(value) && i < (int)(sizeof words / sizeof *words); i++)
        if (strcasecmp(json_string_value(value), words[i]) == 0) return i % 2;
    return json_is_boolean(value) ? json_is_true(value) : -1;
}

static double number_in(const json_t *value) {
    json_t *inner = json_is_string(value) ? json_loads(json_string_value(value), JSON_DECODE_ANY, NULL) : NULL;
    const double number = json_is_number(inner ? inner : value) ? json_number_value(inner ? inner : value) : NAN;
    json_decref(inner);
    return number;
}

// A step that the file does not mention is on. In transformers a null turns it off, as false does.
static bool is_on(const source *from, const char *key) {
    const json_t *value = json_object_get(from->json, key);
    return !json_is_null(value) && flag_in(value) != 0;
}

// 0 for anything but a whole number up to `most`.
static int64_t count_in(const json_t *value, int64_t most) {
    const double number = number_in(value);
    return number >= 1 && number <= (double)most && number == floor(number) ? (int64_t)number : 0;
}

static bool follow_model(const source *config, recipe *out) {
    const json_t *channels = value_of(config, "num_channels"), *side = value_of(config, "image_size");
    if (channels) out->channels = (int)count_in(channels, 3);
    if (side) out->size[ACROSS] = out->size[DOWN] = count_in(side, LARGEST_SIDE);
    if (out->channels != 1 && out->channels != 3)
        return refuse(config, "num_channels", "is not implemented for image files, which give 1 or 3");
    return out->size[ACROSS] || refuse(config, "image_size", "is not a side that images can be resized to");
}

static const char advice[] = "is not implemented; remove it, and the images are treated as ViTImageProcessor does";

static bool is_of_family(const char *kind, const char *family) {
    if (!kind || strncmp(kind, family, strlen(family)) != 0) return false;
    kind += strlen(family);
    return strncmp(kind, "ImageProcessor", strlen("ImageProcessor")) == 0 || strcmp(kind, "FeatureExtractor") == 0;
}

// Another processor has other steps and other defaults, which its file need not mention.
static bool check_kind(const source *from, const char *key) {
    const char *kind = json_string_value(value_of(from, key));
    return !kind || is_of_family(kind, "ViT") || is_of_family(kind, "ConvNext") || refuse(from, key, advice);
}

// As in transformers, a file that names no processor has its model's. With no file there is nothing to follow.
static bool is_convnext(const source *from, const source *config) {
    const json_t *kind = value_of(from, "image_processor_type");
    if (!kind) kind = value_of(from, "feature_extractor_type");
    if (!kind) kind = value_of(config, "image_processor_type");
    const char *type = json_string_value(value_of(config, "model_type"));
    return from->json &&
           (kind ? is_of_family(json_string_value(kind), "ConvNext") : type && strcmp(type, "resnet") == 0);
}

static bool check_steps(const source *from, const source *config) {
    const bool named = value_of(from, "image_processor_type") || value_of(from, "feature_extractor_type");
    if (!check_kind(named ? from : config, "image_processor_type") || !check_kind(from, "feature_extractor_type"))
        return false;
    if (!named && value_of(from, "auto_map")) return refuse(from, "auto_map", advice);
    const char *layout = json_string_value(value_of(from, "input_data_format"));
    if (layout && strcmp(layout, "channels_last") != 0) return refuse(from, "input_data_format", advice);
    for (void *item = json_object_iter(from->json); item; item = json_object_iter_next(from->json, item)) {
        const char *key = json_object_iter_key(item);
        const json_t *value = value_of(from, key);
        if (strncmp(key, "do_", strlen("do_")) != 0 || !value) continue;
        if (flag_in(value) < 0) return refuse(from, key, "must be true or false");
        if (flag_in(value) && strcmp(key, "do_resize") != 0 && strcmp(key, "do_rescale") != 0 &&
            strcmp(key, "do_normalize") != 0 && strcmp(key, "do_convert_rgb") != 0)
            return refuse(from, key, advice);
    }
    return true;
}

static bool read_size(const source *from, recipe *out) {
    const json_t *size = value_of(from, "size"), *height = size, *width = size;
    if (!size) return true;
    if (!isnan(number_in(size)) && flag_in(value_of(from, "default_to_square")) == 0)
        return refuse(from, "default_to_square",
                      "makes size the shortest edge, which is not implemented; give the dataset a size");
    if (json_is_object(size)) {
        height = json_object_get(size, "height");
        width = json_object_get(size, "width");
    } else if (json_array_size(size) == 2) {
        height = json_array_get(size, 0);
        width = json_array_get(size, 1);
    }
    out->size[DOWN] = count_in(height, LARGEST_SIDE);
    out->size[ACROSS] = count_in(width, LARGEST_SIDE);
    return (out->size[DOWN] && out->size[ACROSS]) ||
           refuse(from, "size", "is not implemented, only a side or a height and a width; give the dataset a size");
}

// ConvNext's size is a shortest edge.
static bool read_edge(const source *from, recipe *out) {
    const json_t *size = value_of(from, "size");
    if (!size) return true;
    if (flag_in(value_of(from, "default_to_square")) == 1)
        return refuse(from, "default_to_square", "is not implemented for this processor; give the dataset a size");
    out->size[ACROSS] = out->size[DOWN] =
        count_in(json_is_object(size) ? json_object_get(size, "shortest_edge") : size, LARGEST_SIDE);
    return out->size[DOWN] || refuse(from, "size", "must be a side or a shortest_edge; or give the dataset a size");
}

static bool read_crop(const source *from, recipe *out) {
    if (value_of(from, "crop_pct")) out->crop_pct = number_in(value_of(from, "crop_pct"));
    return (out->crop_pct >= 0.1 && out->crop_pct <= 1) || refuse(from, "crop_pct", "must be from 0.1 to 1");
}

static bool read_filter(const source *from, recipe *out) {
    const json_t *filter = value_of(from, "resample");
    if (!filter) return true;
    if (number_in(filter) != 0 && !count_in(filter, FILTERS - 1))
        return refuse(from, "resample", "is not one of Pillow's filters, 0 to 5");
    out->filter = (int)number_in(filter);
    return true;
}

static bool read_scale(const source *from, recipe *out) {
    const json_t *factor = value_of(from, "rescale_factor");
    if (!is_on(from, "do_rescale"))
        out->scale = 1;
    else if (factor)
        out->scale = number_in(factor);
    return out->scale > 0 || refuse(from, "rescale_factor", "must be a number above 0");
}

// `neutral` is what leaves a pixel as it is.
static bool read_channels(const source *from, const char *key, double neutral, int channels, double *out) {
    const json_t *value = value_of(from, key);
    const bool normalizes = is_on(from, "do_normalize"), listed = json_array_size(value) == (size_t)channels;
    for (int c = 0; c < channels; c++) {
        const json_t *number = listed ? json_array_get(value, (size_t)c) : value;
        if (normalizes && value && isnan(number_in(number)))
            return refuse(from, key, "must be a number, or a list of one for each of the model's channels");
        if (!normalizes || value) out[c] = normalizes ? number_in(number) : neutral;
        if (neutral != 0 && out[c] == 0) return refuse(from, key, "would divide by 0");
    }
    return true;
}

// What the run file overrides is not read, so that an option gets past a value that is not implemented.
static bool follow_processor(const source *from, const overrides *given, recipe *out) {
    out->resizes = given->size || is_on(from, "do_resize");
    return (given->size || !out->resizes || (out->crop_pct ? read_edge : read_size)(from, out)) &&
           (!out->crop_pct || read_crop(from, out)) && (given->resample || read_filter(from, out)) &&
           (given->scale > 0 || read_scale(from, out)) &&
           (given->mean.count || read_channels(from, "image_mean", 0, out->channels, out->mean)) &&
           (given->std.count || read_channels(from, "image_std", 1, out->channels, out->std));
}

static bool override_channels(tn_instance *self, const char *name, const tn_list *given, int channels, double *out) {
    if (given->count > 1 && given->count != channels) {
        self->host->fail(self, TN_BAD_INPUT, "%s must be one number, or one for each of the %d channels", name,
                         channels);
        return false;
    }
    for (int c = 0; c < channels && given->count; c++) out[c] = given->numbers[c % given->count];
    return true;
}

static int filter_named(const char *name) {
    int filter = 0;
    for (const char *at = FILTER_NAMES; strncmp(at, name, strlen(name)) != 0; at++) filter += *at == '|';
    return filter;
}

static bool follow_run_file(tn_instance *self, const overrides *given, recipe *out) {
    if (given->size) out->size[ACROSS] = out->size[DOWN] = given->size;
    if (!out->resizes || out->size[DOWN] >= UNCROPPED_SIDE) out->crop_pct = 0;
    if (given->resample) out->filter = filter_named(given->resample);
    if (given->scale > 0) out->scale = given->scale;
    return override_channels(self, "mean", &given->mean, out->channels, out->mean) &&
           override_channels(self, "std", &given->std, out->channels, out->std);
}

static json_t *list_of(const double *values, int channels) {
    return channels == 1 ? json_pack("[f]", values[0]) : json_pack("[fff]", values[0], values[1], values[2]);
}

static bool write_json(tn_instance *self, const char *file, const json_t *json) {
    const size_t length = json_dumpb(json, NULL, 0, 0);
    char *text = length ? self->host->scratch(self, (int64_t)length + 1, 1) : NULL;
    const tn_status status = text && json_dumpb(json, text, length, 0) == length
                                 ? tn_get_model_config(self)->write(self, file, text)
                                 : self->host->fail(self, TN_FAILED, "out of memory");
    return status == TN_OK;
}

// `bundle` is NULL unless the settings came from one.
static bool publish(tn_instance *self, const recipe *how, json_t *bundle) {
    json_t *json =
        json_pack("{ss sb sb s{sIsI} si sb sf sb so so}", "image_processor_type", "ViTImageProcessor", "do_convert_rgb",
                  how->channels == 3, "do_resize", how->resizes, "size", "height", (json_int_t)how->size[DOWN], "width",
                  (json_int_t)how->size[ACROSS], "resample", how->filter, "do_rescale", true, "rescale_factor",
                  how->scale, "do_normalize", true, "image_mean", list_of(how->mean, how->channels), "image_std",
                  list_of(how->std, how->channels));
    json_t *cropped = json_pack("{ss s{sI} sf}", "image_processor_type", "ConvNextImageProcessor", "size",
                                "shortest_edge", (json_int_t)how->size[DOWN], "crop_pct", how->crop_pct);
    const bool whole = !how->crop_pct || json_object_update(json, cropped) == 0;
    json_decref(cropped);
    const bool written =
        write_json(self, file_name, whole ? json : NULL) &&
        (!bundle || write_json(self, bundle_name, json_object_set(bundle, bundle_key, json) == 0 ? bundle : NULL));
    json_decref(json);
    return written;
}

// Whether a number or a flag is in quotes, where transformers would not read it.
static bool has_quotes(json_t *value) {
    bool found = json_is_string(value) && (flag_in(value) >= 0 || !isnan(number_in(value)));
    for (size_t i = 0; i < json_array_size(value); i++) found |= has_quotes(json_array_get(value, i));
    for (void *item = json_object_iter(value); item; item = json_object_iter_next(value, item))
        found |= has_quotes(json_object_iter_value(item));
    return found;
}

// Here such a null stands for the default, but transformers fails on it.
static bool has_null_setting(const json_t *json) {
    static const char *const keys[] = {"size", "resample", "rescale_factor", "image_mean", "image_std", "crop_pct"};
    bool found = false;
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) found |= json_is_null(json_object_get(json, keys[i]));
    return found;
}

tn_status recipe_settle(tn_instance *self, const overrides *given, recipe *out) {
    *out = (recipe){3, true, {224, 224}, BILINEAR, 1 / 255.0, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}, 0};
    const source config = open_source(self, "config.json"), bundle = open_source(self, bundle_name);
    json_t *bundled = json_incref(value_of(&bundle, bundle_key));
    const source processor = bundled ? (source){self, bundle.place, bundled} : open_source(self, file_name);
    if (is_convnext(&processor, &config))
        out->size[ACROSS] = out->size[DOWN] = UNCROPPED_SIDE, out->filter = BICUBIC, out->crop_pct = 224.0 / 256;
    const bool overridden = given->size || given->resample || given->scale > 0 || given->mean.count || given->std.count;
    const bool exportable = processor.json && !has_quotes(processor.json) && !has_null_setting(processor.json);
    const bool settled = (!bundled || json_is_object(bundled) || refuse(&bundle, bundle_key, "must be a mapping")) &&
                         follow_model(&config, out) && check_steps(&processor, &config) &&
                         follow_processor(&processor, given, out) && follow_run_file(self, given, out) &&
                         ((exportable && !overridden) || publish(self, out, bundled ? bundle.json : NULL));
    json_decref(config.json);
    json_decref(bundle.json);
    json_decref(processor.json);
    return settled ? TN_OK : TN_BAD_INPUT;
}
