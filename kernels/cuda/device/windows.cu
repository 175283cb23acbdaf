// The windows of images, for convolution and pooling. A thread takes a pack of one pixel's channels. Where windows
// overlap, a pixel gathers from those that cover it, so there are no atomic additions.
#include "kernels/cuda/device/pack.cuh"

// The pack `p` of pixel x, in a matrix of lines.
DEVICE place in_line(int64_t line, int64_t x, int64_t channels, place p) {
    return {line, x * channels + p.column, p.left};
}

DEVICE bool is_inside(tn_slide slide, int64_t pixel) { return pixel >= 0 && pixel < slide.length; }

static __global__ void unfold(const tn_unfold_args args) {
    const tn_slide down = args.windows.down, across = args.windows.across;
    const int64_t channels = args.windows.channels, places = down.size * across.size;
    FOR_EACH(index, args.lines * across.count * places * packs_in(channels), 1) {
        const place p = place_of(index, channels);
        const int64_t window = p.row / places, within = p.row % places, line = args.first_line + window / across.count;
        const int64_t y = tn_window_start(down, line % down.count) + within / across.size,
                      x = tn_window_start(across, window % across.count) + within % across.size;
        pack values = {};
        if (is_inside(down, y) && is_inside(across, x))
            values = load(args.images, in_line(line / down.count * down.length + y, x, channels, p));
        store(args.band, in_line(window, within, channels, p), values);
    }
}

tn_status tn_cuda_unfold(tn_device *device, const tn_unfold_args *args) {
    const tn_image_windows &all = args->windows;
    const int64_t pixels = args->lines * all.across.count * all.down.size * all.across.size;
    return LAUNCH(device, unfold, covering(device, pixels * packs_in(all.channels)), *args);
}

// Which of the pixels of the window (i, j) the pixel (y, x) is.
DEVICE int64_t place_in_window(const tn_image_windows &all, int64_t i, int64_t j, int64_t y, int64_t x) {
    return (y - tn_window_start(all.down, i)) * all.across.size + x - tn_window_start(all.across, j);
}

struct fold_lines {
    tn_fold_args fold;
    int64_t first, end; // of pixels
};

static __global__ void fold(const fold_lines lines) {
    const tn_fold_args &args = lines.fold;
    const tn_slide down = args.windows.down, across = args.windows.across;
    const int64_t channels = args.windows.channels;
    FOR_EACH(index, (lines.end - lines.first) * across.length * packs_in(channels), 1) {
        const place p = place_of(index, channels);
        const int64_t line = lines.first + p.row / across.length, y = line % down.length, x = p.row % across.length;
        const int64_t above = line / down.length * down.count - args.first_line; // the image's first line, in the band
        const int64_t bottom = tn_min(tn_end_window_over(down, y), args.lines - above);
        const int64_t left = tn_first_window_over(across, x), right = tn_end_window_over(across, x);
        pack sum = {};
        for (int64_t i = tn_max(tn_first_window_over(down, y), -above); i < bottom; i++)
            for (int64_t j = left; j < right; j++)
                sum += load(args.band, in_line((above + i) * across.count + j,
                                               place_in_window(args.windows, i, j, y, x), channels, p));
        store_or_add(args.images, in_line(line, x, channels, p), sum, true);
    }
}

tn_status tn_cuda_fold(tn_device *device, const tn_fold_args *args) {
    fold_lines lines = {*args, 0, 0};
    tn_lines_under(args, &lines.first, &lines.end);
    const int64_t pixels = (lines.end - lines.first) * args->windows.across.length;
    return pixels > 0 ? LAUNCH(device, fold, covering(device, pixels * packs_in(args->windows.channels)), lines)
                      : TN_OK;
}

static __global__ void max_pool(const tn_max_pool_args args) {
    const tn_slide down = args.windows.down, across = args.windows.across;
    const int64_t channels = args.windows.channels;
    FOR_EACH(index, args.windows.samples * down.count * across.count * packs_in(channels), 1) {
        const place p = place_of(index, channels);
        const int64_t line = p.row / across.count, window = p.row % across.count;
        const int64_t top = tn_window_start(down, line % down.count), left = tn_window_start(across, window);
        pack largest = {};
        int chosen[PACK];
        UNROLLED(i, PACK) chosen[i] = -1;
        for (int64_t y = tn_max(top, 0); y < tn_min(top + down.size, down.length); y++)
            for (int64_t x = tn_max(left, 0); x < tn_min(left + across.size, across.length); x++) {
                const pack values = load(args.images, in_line(line / down.count * down.length + y, x, channels, p));
                UNROLLED(i, PACK)
                    if (chosen[i] < 0 || values[i] > largest[i] || isnan(values[i]))
                        largest[i] = values[i], chosen[i] = (int)((y - top) * across.size + x - left);
            }
        store(args.out, in_line(line, window, channels, p), largest);
        UNROLLED(i, PACK)
            if (i < p.left) args.places[p.row * channels + p.column + i] = (uint8_t)chosen[i];
    }
}

tn_status tn_cuda_max_pool(tn_device *device, const tn_max_pool_args *args) {
    const tn_image_windows &all = args->windows;
    const int64_t windows = all.samples * all.down.count * all.across.count;
    return LAUNCH(device, max_pool, covering(device, windows * packs_in(all.channels)), *args);
}

static __global__ void max_pool_backward(const tn_max_pool_backward_args args) {
    const tn_slide down = args.windows.down, across = args.windows.across;
    const int64_t channels = args.windows.channels;
    FOR_EACH(index, args.windows.samples * down.length * across.length * packs_in(channels), 1) {
        const place p = place_of(index, channels);
        const int64_t line = p.row / across.length, y = line % down.length, x = p.row % across.length;
        const int64_t above = line / down.length * down.count, bottom = tn_end_window_over(down, y);
        const int64_t left = tn_first_window_over(across, x), right = tn_end_window_over(across, x);
        pack sum = {};
        for (int64_t i = tn_first_window_over(down, y); i < bottom; i++)
            for (int64_t j = left; j < right; j++) {
                const pack gradient = load(args.out, in_line(above + i, j, channels, p));
                const uint8_t *chosen = args.places + ((above + i) * across.count + j) * channels + p.column;
                const int64_t own = place_in_window(args.windows, i, j, y, x);
                UNROLLED(k, PACK)
                    if (k < p.left && chosen[k] == own) sum[k] += gradient[k];
            }
        store(args.images, in_line(line, x, channels, p), sum);
    }
}

tn_status tn_cuda_max_pool_backward(tn_device *device, const tn_max_pool_backward_args *args) {
    const tn_image_windows &all = args->windows;
    const int64_t pixels = all.samples * all.down.length * all.across.length;
    return LAUNCH(device, max_pool_backward, covering(device, pixels * packs_in(all.channels)), *args);
}
