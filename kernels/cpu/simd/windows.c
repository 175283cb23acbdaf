// The windows of images, for convolution and pooling. Where windows overlap, a pixel gathers from those that cover it,
// so it has one writer and is rounded once.
#include "kernels/cpu/simd/simd.h"
#include "kernels/window_bands.h"

INLINE tn_matrix as_type(tn_matrix matrix, tn_dtype dtype) { return (tn_matrix){matrix.data, dtype, matrix.stride}; }

enum { PIECE = 8 }; // windows or pixels of a line, since a band has too few lines to share out

static int band_threads(tn_device *device, const tn_unfold_args *args) {
    return tn_cpu_threads(device, args->lines * args->windows.across.count * args->band.stride);
}

// A window's part of one line of pixels is one run of elements, of which [first, end) are no padding.
INLINE void copy_run(tn_matrix to, tn_matrix line, int64_t start, int64_t first, int64_t end, int64_t length) {
    for (int64_t j = 0; j < first; j += LANES) row_store(to, j, first, (vec){0});
    for (int64_t j = first; j < end; j += LANES) row_store(to, j, end, row_load(line, start + j, start + end));
    for (int64_t j = end; j < length; j += LANES) row_store(to, j, length, (vec){0});
}

INLINE void unfold_piece(const tn_unfold_args *args, tn_matrix band, tn_matrix images, int64_t line, int64_t left) {
    if (!band.data || !images.data) __builtin_unreachable(); // which spares the loops a test
    const tn_slide down = args->windows.down, across = args->windows.across;
    const int64_t channels = args->windows.channels, run = across.size * channels;
    const int64_t top = tn_window_start(down, line % down.count);
    images = at(images, line / down.count * down.length, 0);
    band = at(band, (line - args->first_line) * across.count, 0);
    for (int64_t window = left; window < tn_min(left + PIECE, across.count); window++) {
        const int64_t start = tn_window_start(across, window) * channels, first = tn_min(tn_max(-start, 0), run);
        const int64_t end = tn_max(tn_min(across.length * channels - start, run), first);
        for (int64_t y = top; y < top + down.size; y++) {
            const bool inside = y >= 0 && y < down.length;
            copy_run(at(band, window, (y - top) * run), at(images, inside ? y : 0, 0), start, first,
                     inside ? end : first, run);
        }
    }
}

tn_status SIMD(convolution)(tn_device *device, const tn_convolution_args *args) {
    return tn_convolve_by_bands(device, args);
}

tn_status SIMD(unfold)(tn_device *device, const tn_unfold_args *args) {
#pragma omp parallel for collapse(2) num_threads(band_threads(device, args)) schedule(static)
    for (int64_t line = args->first_line; line < args->first_line + args->lines; line++)
        for (int64_t x = 0; x < args->windows.across.count; x += PIECE)
            if (args->band.dtype == TN_F32 && args->images.dtype == TN_F32) // as constants, which need no tests
                unfold_piece(args, as_type(args->band, TN_F32), as_type(args->images, TN_F32), line, x);
            else
                unfold_piece(args, args->band, args->images, line, x);
    return TN_OK;
}

INLINE void fold_piece(const tn_fold_args *args, tn_matrix band, tn_matrix images, int64_t line, int64_t first) {
    if (!band.data || !images.data) __builtin_unreachable(); // which spares the loops a test
    const tn_slide down = args->windows.down, across = args->windows.across;
    const int64_t channels = args->windows.channels, y = line % down.length;
    const int64_t above = line / down.length * down.count - args->first_line; // the image's first line, in the band
    const int64_t top = tn_max(tn_first_window_over(down, y), -above),
                  bottom = tn_min(tn_end_window_over(down, y), args->lines - above);
    for (int64_t x = first; x < tn_min(first + PIECE, across.length) && top < bottom; x++) {
        const int64_t left = tn_first_window_over(across, x), right = tn_end_window_over(across, x);
        const tn_matrix pixel = at(images, line, x * channels);
        for (int64_t c = 0; c < channels && left < right; c += LANES) {
            vec sum = row_load(pixel, c, channels);
            for (int64_t i = top; i < bottom; i++)
                for (int64_t j = left; j < right; j++) {
                    const int64_t place = (y - tn_window_start(down, i)) * across.size + x - tn_window_start(across, j);
                    sum += row_load(at(band, (above + i) * across.count + j, place * channels), c, channels);
                }
            row_store(pixel, c, channels, sum);
        }
    }
}

tn_status SIMD(fold)(tn_device *device, const tn_fold_args *args) {
    int64_t first, end;
    tn_lines_under(args, &first, &end);
#pragma omp parallel for collapse(2) num_threads(band_threads(device, args)) schedule(static)
    for (int64_t line = first; line < end; line++)
        for (int64_t x = 0; x < args->windows.across.length; x += PIECE)
            if (args->band.dtype == TN_F32 && args->images.dtype == TN_F32)
                fold_piece(args, as_type(args->band, TN_F32), as_type(args->images, TN_F32), line, x);
            else
                fold_piece(args, args->band, args->images, line, x);
    return TN_OK;
}

typedef uint8_t vec_bytes __attribute__((vector_size(LANES)));

INLINE vec_int load_places(const uint8_t *places, int64_t count) {
    vec_bytes bytes = {0};
    if (count >= LANES)
        memcpy(&bytes, places, LANES);
    else
        memcpy(&bytes, places, (size_t)count);
    return (vec_int)vec_widen(__builtin_convertvector(bytes, vec_halves));
}

INLINE void store_places(uint8_t *places, vec_int values, int64_t count) {
    const vec_bytes bytes = __builtin_convertvector(values, vec_bytes);
    if (count >= LANES)
        memcpy(places, &bytes, LANES);
    else
        memcpy(places, &bytes, (size_t)count);
}

static void pool_line(const tn_max_pool_args *args, int64_t line) {
    const tn_slide down = args->windows.down, across = args->windows.across;
    const int64_t channels = args->windows.channels, top = tn_window_start(down, line % down.count);
    const tn_matrix image = at(args->images, line / down.count * down.length, 0), out = at(args->out, line, 0);
    for (int64_t window = 0; window < across.count; window++) {
        const int64_t left = tn_window_start(across, window);
        for (int64_t c = 0; c < channels; c += LANES) {
            vec largest = vec_all(-INFINITY);
            vec_int chosen = (int32_t)(tn_max(-top, 0) * across.size + tn_max(-left, 0)) + (vec_int){0};
            for (int64_t y = tn_max(top, 0); y < tn_min(top + down.size, down.length); y++)
                for (int64_t x = tn_max(left, 0); x < tn_min(left + across.size, across.length); x++) {
                    const vec value = row_load(at(image, y, x * channels), c, channels);
                    const vec_int better = (value > largest) | (value != value); // NOLINT(misc-redundant-expression)
                    largest = vec_select(better, value, largest);
                    chosen = (better & (int32_t)((y - top) * across.size + x - left)) | (~better & chosen);
                }
            row_store(at(out, 0, window * channels), c, channels, largest);
            store_places(args->places + (line * across.count + window) * channels + c, chosen, channels - c);
        }
    }
}

static int64_t count_elements(const tn_image_windows *windows) {
    return windows->samples * windows->down.length * windows->across.length * windows->channels;
}

tn_status SIMD(max_pool)(tn_device *device, const tn_max_pool_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, count_elements(&args->windows))) schedule(static)
    for (int64_t line = 0; line < args->windows.samples * args->windows.down.count; line++) pool_line(args, line);
    return TN_OK;
}

static void unpool_line(const tn_max_pool_backward_args *args, int64_t line) {
    const tn_slide down = args->windows.down, across = args->windows.across;
    const int64_t channels = args->windows.channels, y = line % down.length, above = line / down.length * down.count;
    const int64_t top = tn_first_window_over(down, y), bottom = tn_end_window_over(down, y);
    const tn_matrix out = at(args->out, above, 0), pixels = at(args->images, line, 0);
    const uint8_t *places = args->places + above * across.count * channels;
    for (int64_t x = 0; x < across.length; x++) {
        const int64_t left = tn_first_window_over(across, x), right = tn_end_window_over(across, x);
        for (int64_t c = 0; c < channels; c += LANES) {
            vec sum = {0};
            for (int64_t i = top; i < bottom; i++)
                for (int64_t j = left; j < right; j++) {
                    const int64_t place = (y - tn_window_start(down, i)) * across.size + x - tn_window_start(across, j);
                    const vec_int chosen = load_places(places + (i * across.count + j) * channels + c, channels - c);
                    sum +=
                        vec_select(chosen == (int32_t)place, row_load(at(out, i, j * channels), c, channels), (vec){0});
                }
            row_store(at(pixels, 0, x * channels), c, channels, sum);
        }
    }
}

tn_status SIMD(max_pool_backward)(tn_device *device, const tn_max_pool_backward_args *args) {
#pragma omp parallel for num_threads(tn_cpu_threads(device, count_elements(&args->windows))) schedule(static)
    for (int64_t line = 0; line < args->windows.samples * args->windows.down.length; line++) unpool_line(args, line);
    return TN_OK;
}
