// A 16-bit convolution is one product that reads its windows straight from the images. Any other is unfolded in bands.
#include "kernels/cuda/fast_paths.h"
#include "kernels/window_bands.h"

enum { ALIGNED = 8 };

static bool starts_aligned(tn_matrix matrix) { return (uintptr_t)matrix.data % 16 == 0; }
static bool is_power_of_2(int64_t number) { return (number & (number - 1)) == 0; }

// The kernel counts pixels in 32 bits.
static bool is_countable(tn_slide slide) { return slide.length + 2 * slide.padding + slide.stride < INT32_MAX / 2; }

static bool fits_implicit(const tn_convolution_args *args) {
    const tn_image_windows *all = &args->windows;
    const int64_t places = all->down.size * all->across.size, deepest = tn_max(all->channels + ALIGNED, args->outputs);
    if ((args->role == TN_CONVOLVE ? args->images : args->out).dtype == TN_F32 || !starts_aligned(args->out) ||
        !starts_aligned(args->images) || !starts_aligned(args->filters) || !is_countable(all->down) ||
        !is_countable(all->across) ||
        tn_max(tn_max(tn_count_pixels(all), tn_count_windows(all)), places * deepest) >= INT32_MAX / 2)
        return false;
    if (args->role != TN_CONVOLVE && args->outputs % ALIGNED != 0) return false;
    return args->role != TN_IMAGES_GRADIENT ||
           (all->channels % ALIGNED == 0 && is_power_of_2(all->down.stride) && is_power_of_2(all->across.stride));
}

static tn_status copy(tn_device *device, tn_matrix to, tn_matrix from, int64_t rows, int64_t columns) {
    return tn_cuda_map(device, &(tn_map_args){to, from, .rows = rows, columns, TN_MAP_SCALE, .factor = 1});
}

// `padded` has the same convolution with more channels, in zeroed memory.
static tn_status run_padded(tn_device *device, const tn_convolution_args *args, const tn_convolution_args *padded) {
    const tn_image_windows *all = &args->windows;
    const int64_t channels = all->channels, rows = args->outputs * all->down.size * all->across.size;
    const tn_matrix narrow = {args->filters.data, args->filters.dtype, channels},
                    wide = {padded->filters.data, args->filters.dtype, padded->windows.channels};
    TN_TRY(copy(device, padded->images, args->images, tn_count_pixels(all), channels));
    if (args->role == TN_CONVOLVE) TN_TRY(copy(device, wide, narrow, rows, channels));
    TN_TRY(tn_cuda_implicit_convolution(device, padded));
    return args->role == TN_CONVOLVE ? TN_OK : copy(device, narrow, wide, rows, channels);
}

// The kernel reads 8 channels at a time, so a first layer's 3 are padded with zeros. That copy is far smaller than the
// unfolded windows would be.
static tn_status pad_channels(tn_device *device, const tn_convolution_args *args) {
    tn_convolution_args padded = *args;
    padded.images.stride = padded.windows.channels = tn_round_up(args->windows.channels, ALIGNED);
    padded.filters.stride = tn_window_elements(&padded.windows);
    const int64_t image_bytes =
        tn_count_pixels(&args->windows) * padded.images.stride * tn_dtype_size(args->images.dtype);
    const int64_t bytes = image_bytes + args->outputs * padded.filters.stride * tn_dtype_size(args->filters.dtype);
    tn_block *block = tn_pool_take(&device->pool, bytes, device->error);
    if (!block) return TN_FAILED;
    padded.images.data = block->data;
    padded.filters.data = (char *)block->data + image_bytes;
    tn_status status = device->runtime->zero(device, block->data, bytes);
    if (status == TN_OK) status = run_padded(device, args, &padded);
    tn_pool_give(&device->pool, block);
    return status;
}

tn_status tn_cuda_convolution(tn_device *device, const tn_convolution_args *args) {
    bool implicit = fits_implicit(args);
    TN_TRY(tn_vet_convolution(device, args, &implicit));
    if (!implicit) return tn_convolve_by_bands(device, args);
    return args->windows.channels % ALIGNED ? pad_channels(device, args) : tn_cuda_implicit_convolution(device, args);
}
