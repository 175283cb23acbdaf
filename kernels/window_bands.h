// A convolution for a back end that has only a product and two kernels that copy. The windows are many times the
// images' size, so they are unfolded a band at a time, which stays in the cache and is never kept.
#ifndef TN_KERNELS_WINDOW_BANDS_H
#define TN_KERNELS_WINDOW_BANDS_H

#include "kernels/device.h"

static inline tn_status tn_convolve_band(tn_device *device, const tn_convolution_args *args,
                                         const tn_unfold_args *band) {
    const int64_t across = args->windows.across.count;
    tn_convolution_args part = *args;
    part.out = tn_matrix_at(args->out, band->first_line * across, 0);
    tn_matmul_args product = tn_unfolded_product(&part, band->band, band->lines * across);
    if (args->role == TN_IMAGES_GRADIENT) {
        TN_TRY(device->kernels.matmul(device, &product));
        return device->kernels.fold(device, band);
    }
    if (args->role == TN_FILTERS_GRADIENT && band->first_line) product.addend = product.out;
    TN_TRY(device->kernels.unfold(device, band));
    return device->kernels.matmul(device, &product);
}

// The bands' size depends on the shape alone, as a result's bits must. Each product packs the whole of the filters, so
// it needs enough rows to be worth that.
static inline tn_status tn_convolve_by_bands(tn_device *device, const tn_convolution_args *args) {
    enum { CACHED_ELEMENTS = 1 << 20, REMOTE_ELEMENTS = 1 << 26, FEWEST_ROWS = 1024 };
    const tn_image_windows *all = &args->windows;
    const int64_t width = tn_window_elements(all), all_lines = all->samples * all->down.count;
    const int64_t rows = tn_max((device->remote ? REMOTE_ELEMENTS : CACHED_ELEMENTS) / width, FEWEST_ROWS);
    const int64_t lines = tn_divide_up(all_lines, tn_divide_up(all_lines, tn_divide_up(rows, all->across.count)));
    const tn_dtype dtype = args->role == TN_IMAGES_GRADIENT ? TN_F32 : args->images.dtype;
    if (args->role == TN_IMAGES_GRADIENT && !args->accumulate)
        TN_TRY(device->runtime->zero(device, args->images.data,
                                     tn_count_pixels(all) * all->channels * tn_dtype_size(args->images.dtype)));
    tn_block *block =
        tn_pool_take(&device->pool, lines * all->across.count * width * tn_dtype_size(dtype), device->error);
    if (!block) return TN_FAILED;
    tn_unfold_args band = {{block->data, dtype, width}, args->images, *all, 0, 0};
    band.images.stride = all->across.length * all->channels;
    tn_status status = TN_OK;
    for (; band.first_line < all_lines && status == TN_OK; band.first_line += lines) {
        band.lines = tn_min(lines, all_lines - band.first_line);
        status = tn_convolve_band(device, args, &band);
    }
    tn_pool_give(&device->pool, block);
    return status;
}

#endif
