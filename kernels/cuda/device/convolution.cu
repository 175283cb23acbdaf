// Convolution as an implicit GEMM: the tile product, with an operand that fetches windows straight from the images. A
// pixel that several windows share then comes from the cache, and the unfolded matrix is never in memory.
#include "kernels/cuda/device/tile_product.cuh"

// Divides numbers below 2^31 by a multiplication and a shift.
struct divisor {
    uint32_t value, multiplier, shift;

    explicit divisor(int64_t by) : value((uint32_t)by), multiplier(0), shift(0) {
        while (INT64_C(1) << shift < by) shift++;
        multiplier = (uint32_t)((((UINT64_C(1) << shift) - value) << 32) / value + 1);
    }
    // Leaves the quotient in `number`, and gives the remainder.
    DEVICE int take_from(uint32_t &number) const {
        const uint32_t whole = number;
        number = ((uint32_t)((uint64_t)whole * multiplier >> 32) + whole) >> shift;
        return (int)(whole - number * value);
    }
};

// Along one axis, which of `length` pixels lies at a place of a window: (window * stride + start + place * direction)
// >> shift, if that leaves no remainder. For the images' gradient the roles are reversed: each pixel of the images
// gathers from the windows that cover it, and the output's gradient is the image.
struct axis_map {
    int length, stride, start, direction, shift;

    axis_map(tn_slide slide, bool reversed)
        : length((int)(reversed ? slide.count : slide.length)), stride(reversed ? 1 : (int)slide.stride),
          start((int)(reversed ? slide.padding : -slide.padding)), direction(reversed ? -1 : 1),
          shift(reversed ? __builtin_ctzll(slide.stride) : 0) {}
    DEVICE bool find(int window, int place, int &pixel) const {
        const int scaled = window * stride + start + place * direction;
        pixel = scaled >> shift;
        return (unsigned)pixel < (unsigned)length && (scaled & ((1 << shift) - 1)) == 0;
    }
};

// The unfolded matrix. A row is (sample, line, window), and a column is (line, place, channel) of that window.
struct unfolding {
    const uint16_t *images;
    axis_map down, across;
    divisor lines, windows, places, channels;
    int rows, columns;

    DEVICE source locate(uint32_t row, uint32_t column) const {
        const bool within = row < (uint32_t)rows && column < (uint32_t)columns;
        const int window = windows.take_from(row), line = lines.take_from(row);
        const int channel = channels.take_from(column), place = places.take_from(column);
        int y, x;
        const bool has_y = down.find(line, (int)column, y), has_x = across.find(window, place, x);
        const uint32_t pixel = (row * down.length + y) * across.length + x;
        return {images + ((uint64_t)pixel * channels.value + channel), within && has_y && has_x};
    }
};

struct convolution_args {
    tn_matmul_args product; // in which the unfolded matrix is absent
    splitting how;
    unfolding unfolded;
    tn_convolution_role role;
    int window_places;
};

// The unfolded matrix, whose columns are the inner dimension if ALONG, and otherwise its rows are.
template <bool INNER_ALONG> struct window_operand {
    static constexpr bool ALONG = INNER_ALONG;
    const unfolding &unfolded;
    int first;

    template <class Tile> DEVICE void start(Tile &to, int inner) const {
        fetch_from(to, [&](int row, int column) {
            return unfolded.locate((ALONG ? first : inner) + row, (ALONG ? inner : first) + column);
        });
    }
    template <class Tile> DEVICE void land(Tile &) const {}
};

// For the images' gradient, the filters [output,place,channel] as a matrix whose rows are (place, output).
struct reversed_filters {
    static constexpr bool ALONG = false;
    const convolution_args &all;
    const share &own;

    template <class Tile> DEVICE void start(Tile &to, int inner) const {
        fetch_from(to, [&](int row, int column) {
            uint32_t place = inner + row;
            const uint32_t output = all.unfolded.channels.take_from(place);
            const uint64_t index = (uint64_t)(output * all.window_places + place) * (uint32_t)all.product.n;
            return source{(const uint16_t *)all.product.b.data + own.column + column + index,
                          inner + row < own.end && column < own.columns};
        });
    }
    template <class Tile> DEVICE void land(Tile &) const {}
};

// Hot: tensor cores, 16-byte loads, 16-byte stores, 4 warps.
template <tn_dtype TYPE, int SIDE>
static __global__ void __launch_bounds__(TILE_THREADS, RESIDENT_BLOCKS<SIDE>) convolution(const convolution_args all) {
    square_memory<SIDE> &memory = *(square_memory<SIDE> *)shared_memory();
    const tn_matmul_args &args = all.product;
    const share own = share_of<SIDE>(args, all.how, blockIdx.x);
    prefetch_addend(args, own);
    quarter<SIDE> out = {};
    const window_operand<true> windows = {all.unfolded, own.row};
    if (all.role == TN_CONVOLVE)
        multiply<TYPE>(out, memory, own, windows, dense_operand<true>(args.b, own.column, own.columns, own.end));
    else if (all.role == TN_IMAGES_GRADIENT)
        multiply<TYPE>(out, memory, own, windows, reversed_filters{all, own});
    else
        multiply<TYPE>(out, memory, own, dense_operand<false>(args.a, own.row, own.rows, own.end),
                       window_operand<false>{all.unfolded, own.column});
    finish_square(args, all.how, memory, own, out);
}

template <int SIDE> static tn_status run(tn_device *device, convolution_args all, tn_dtype dtype) {
    return with_splitting<SIDE>(device, all.product, [&](const splitting &how) {
        const grid shape = {squares_in<SIDE>(all.product) * how.splits, TILE_THREADS, sizeof(square_memory<SIDE>)};
        all.how = how;
        return dtype == TN_BF16 ? LAUNCH(device, (convolution<TN_BF16, SIDE>), shape, all)
                                : LAUNCH(device, (convolution<TN_F16, SIDE>), shape, all);
    });
}

tn_status tn_cuda_implicit_convolution(tn_device *device, const tn_convolution_args *args) {
    const tn_image_windows &shape = args->windows;
    const bool reversed = args->role == TN_IMAGES_GRADIENT;
    const tn_matrix images = reversed ? args->out : args->images;
    const int64_t rows = reversed ? tn_count_pixels(&shape) : tn_count_windows(&shape);
    const int64_t places = shape.down.size * shape.across.size, channels = reversed ? args->outputs : shape.channels;
    tn_matmul_args product = tn_unfolded_product(args, {}, rows);
    if (reversed) {
        product.out = args->images, product.n = shape.channels, product.k = places * channels;
        if (args->accumulate) product.addend = product.out;
    }
    const unfolding unfolded = {(const uint16_t *)images.data,
                                {shape.down, reversed},
                                {shape.across, reversed},
                                divisor(reversed ? shape.down.length : shape.down.count),
                                divisor(reversed ? shape.across.length : shape.across.count),
                                divisor(shape.across.size),
                                divisor(channels),
                                (int)rows,
                                (int)(places * channels)};
    const convolution_args all = {product, {}, unfolded, args->role, (int)places};
    return tn_cuda_is_thin(&product) ? run<SMALL_SIDE>(device, all, images.dtype)
                                     : run<LARGE_SIDE>(device, all, images.dtype);
}
