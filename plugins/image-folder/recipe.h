// How an image becomes pixel_values: what transformers' ViTImageProcessor, or the ConvNextImageProcessor that ResNet
// has, keeps in preprocessor_config.json.
#ifndef IMAGE_FOLDER_RECIPE_H
#define IMAGE_FOLDER_RECIPE_H

#include "image.h"

enum { LARGEST_SIDE = 1 << 13 };
#define FILTER_NAMES "nearest|lanczos|bilinear|bicubic|box|hamming"

// A pixel becomes (x * scale - mean) / std.
typedef struct recipe {
    int channels; // 1 or 3
    bool resizes; // if not, images must have the size already
    int64_t size[2];
    int filter;
    double scale, mean[3], std[3];
    // Unless it is 0, the image keeps its proportions: its shorter side is resized to size / crop_pct, and its middle
    // is cut out.
    double crop_pct;
} recipe;

// The run file's say. What it leaves out is zero.
typedef struct overrides {
    int64_t size;
    const char *resample;
    double scale;
    tn_list mean, std;
} overrides;

// Follows the model and then the run file, and hands the outcome to the host for the export.
tn_status recipe_settle(tn_instance *self, const overrides *given, recipe *out);

#endif
