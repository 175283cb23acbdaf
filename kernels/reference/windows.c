// The windows of images, for convolution and pooling.
#include <stdlib.h>

#include "kernels/reference/reference.h"

// A pixel's number among all of the images', or -1 for padding. `place` counts a window's pixels line by line.
static int64_t pixel_of(const tn_image_windows *all, int64_t window, int64_t place) {
    const int64_t line = window / all->across.count;
    const int64_t y = line % all->down.count * all->down.stride - all->down.padding + place / all->across.size,
                  x = window % all->across.count * all->across.stride - all->across.padding + place % all->across.size;
    if (y < 0 || y >= all->down.length || x < 0 || x >= all->across.length) return -1;
    return (line / all->down.count * all->down.length + y) * all->across.length + x;
}

// A pixel's channels, in a matrix whose lines have `width` pixels.
static tn_matrix channels_of(tn_matrix lines, int64_t width, int64_t channels, int64_t pixel) {
    return pixel < 0 ? (tn_matrix){0} : tn_matrix_at(lines, pixel / width, pixel % width * channels);
}

static tn_matrix in_images(tn_matrix images, const tn_image_windows *all, int64_t pixel) {
    return channels_of(images, all->across.length, all->channels, pixel);
}

tn_status tn_reference_unfold(tn_device *device, const tn_unfold_args *args) {
    (void)device;
    const tn_image_windows *all = &args->windows;
    for (int64_t i = 0; i < args->lines * all->across.count; i++)
        for (int64_t place = 0; place < all->down.size * all->across.size; place++) {
            const int64_t pixel = pixel_of(all, args->first_line * all->across.count + i, place);
            for (int64_t c = 0; c < all->channels; c++)
                set(args->band, i, place * all->channels + c, get(in_images(args->images, all, pixel), 0, c));
        }
    return TN_OK;
}

// Stores sums [pixels,channels], which spares a 16-bit type a rounding for each term, and frees them.
static tn_status store_sums(tn_matrix images, const tn_image_windows *all, double *sums, bool accumulate) {
    if (!sums) return TN_FAILED;
    for (int64_t pixel = 0; pixel < tn_count_pixels(all); pixel++)
        for (int64_t c = 0; c < all->channels; c++)
            set_or_add(in_images(images, all, pixel), 0, c, sums[pixel * all->channels + c], accumulate);
    free(sums);
    return TN_OK;
}

// Adds the terms of one window's place to the sums, which are laid out as the matrix that is written.
static void add_terms(const tn_convolution_args *args, double *sums, int64_t window, int64_t place) {
    const int64_t channels = args->windows.channels, pixel = pixel_of(&args->windows, window, place);
    for (int64_t o = 0; o < args->outputs && pixel >= 0; o++)
        for (int64_t c = 0, j = place * channels; c < channels; c++, j++) {
            if (args->role == TN_CONVOLVE)
                sums[window * args->outputs + o] += get(args->images, pixel, c) * get(args->filters, o, j);
            else if (args->role == TN_IMAGES_GRADIENT)
                sums[pixel * channels + c] += get(args->out, window, o) * get(args->filters, o, j);
            else
                sums[o * args->filters.stride + j] += get(args->out, window, o) * get(args->images, pixel, c);
        }
}

tn_status tn_reference_convolution(tn_device *device, const tn_convolution_args *args) {
    const tn_image_windows *all = &args->windows;
    const tn_matrix written = (tn_matrix[]){args->out, args->images, args->filters}[args->role];
    const int64_t rows = (int64_t[]){tn_count_windows(all), tn_count_pixels(all), args->outputs}[args->role];
    double *sums = tn_allocate(device->error, rows * written.stride, sizeof *sums);
    if (!sums) return TN_FAILED;
    for (int64_t window = 0; window < tn_count_windows(all); window++)
        for (int64_t place = 0; place < all->down.size * all->across.size; place++)
            add_terms(args, sums, window, place);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < written.stride; j++)
            set_or_add(written, i, j, sums[i * written.stride + j] + get(args->bias, 0, j), args->accumulate);
    free(sums);
    return TN_OK;
}

tn_status tn_reference_fold(tn_device *device, const tn_fold_args *args) {
    const tn_image_windows *all = &args->windows;
    double *sums = tn_allocate(device->error, tn_count_pixels(all) * all->channels, sizeof *sums);
    for (int64_t i = 0; sums && i < args->lines * all->across.count; i++)
        for (int64_t place = 0; place < all->down.size * all->across.size; place++) {
            const int64_t pixel = pixel_of(all, args->first_line * all->across.count + i, place);
            for (int64_t c = 0; c < all->channels && pixel >= 0; c++)
                sums[pixel * all->channels + c] += get(args->band, i, place * all->channels + c);
        }
    return store_sums(args->images, all, sums, true);
}

tn_status tn_reference_max_pool(tn_device *device, const tn_max_pool_args *args) {
    (void)device;
    const tn_image_windows *all = &args->windows;
    for (int64_t window = 0; window < all->samples * all->down.count * all->across.count; window++)
        for (int64_t c = 0; c < all->channels; c++) {
            double largest = 0;
            int64_t chosen = -1;
            for (int64_t place = 0; place < all->down.size * all->across.size; place++) {
                const int64_t pixel = pixel_of(all, window, place);
                const double value = get(in_images(args->images, all, pixel), 0, c);
                if (pixel >= 0 && (chosen < 0 || value > largest || isnan(value))) largest = value, chosen = place;
            }
            set(channels_of(args->out, all->across.count, all->channels, window), 0, c, largest);
            args->places[window * all->channels + c] = (uint8_t)chosen;
        }
    return TN_OK;
}

tn_status tn_reference_max_pool_backward(tn_device *device, const tn_max_pool_backward_args *args) {
    const tn_image_windows *all = &args->windows;
    double *sums = tn_allocate(device->error, tn_count_pixels(all) * all->channels, sizeof *sums);
    for (int64_t window = 0; sums && window < all->samples * all->down.count * all->across.count; window++)
        for (int64_t c = 0; c < all->channels; c++)
            sums[pixel_of(all, window, args->places[window * all->channels + c]) * all->channels + c] +=
                get(channels_of(args->out, all->across.count, all->channels, window), 0, c);
    return store_sums(args->images, all, sums, false);
}
