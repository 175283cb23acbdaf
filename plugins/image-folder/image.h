// Decoded images, and the steps that make them. None of these calls the host, so any thread may run them.
#ifndef IMAGE_FOLDER_IMAGE_H
#define IMAGE_FOLDER_IMAGE_H

#include <stdbool.h>
#include <stdio.h>
#include <tenter/plugin.h>

enum { ACROSS, DOWN };

// A byte for each channel. The steps may be negative or swapped, so that turning an image moves no pixel.
typedef struct image {
    uint8_t *memory; // malloc'ed
    uint8_t *corner; // the top left pixel
    int64_t size[2], step[2];
    int channels;
} image;

// Completes a sentence that starts with the file's name.
typedef struct problem {
    tn_status status;
    char text[300];
} problem;

// Records the problem and returns false, as each function here does when it fails.
TN_PRINTF(3, 4) bool complain(problem *why, tn_status status, const char *format, ...);

// Refuses a size that no camera gives. Rows follow one another without padding.
bool image_allocate(image *out, int64_t width, int64_t height, int channels, problem *why);

// Refuses a header that promises more than the file can hold, before any memory is taken for it.
bool check_length(FILE *file, int64_t width, int64_t height, double fewest_bytes_per_pixel, problem *why);

// Whether the file starts as an image that `decode` knows.
bool check_signature(const char *path, problem *why);
// Gives an upright image, RGB or grey. The caller frees out->memory, even after a failure.
bool decode(const char *path, int channels, image *out, problem *why);
// These give RGB as it is stored, and set *orientation if the file has EXIF data.
bool decode_jpeg(FILE *file, image *out, int *orientation, problem *why);
bool decode_png(FILE *file, image *out, int *orientation, problem *why);
bool decode_webp(FILE *file, image *out, int *orientation, problem *why);

// From EXIF data that starts with its TIFF header: 1 to 8, and 1 if it does not say.
int exif_orientation(const uint8_t *data, size_t bytes);
void turn_upright(image *picture, int orientation);

// In the order of Pillow's numbers for them.
enum { NEAREST, LANCZOS, BILINEAR, BICUBIC, BOX, HAMMING, FILTERS };
// Gives the bytes that Pillow's Image.resize gives.
bool resize(image *picture, const int64_t size[2], int filter, problem *why);
// Resizes its shorter side to side / share, and the other in proportion, and keeps the side x side pixels in the
// middle.
bool resize_and_crop(image *picture, int64_t side, double share, int filter, problem *why);

#endif
