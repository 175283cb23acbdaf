// Resampling one axis at a time, with a filter that widens as the image shrinks, so that nothing aliases. A pretrained
// model has seen Pillow's pixels, so the fixed point and the rounding between the two passes are Pillow's.
#include <stdlib.h>

#include "image.h"

enum { FRACTION_BITS = 22, ONE = 1 << FRACTION_BITS };

static const double radii[FILTERS] = {[LANCZOS] = 3, [BILINEAR] = 1, [BICUBIC] = 2, [BOX] = 0.5, [HAMMING] = 1};

static double sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }

static double response(int filter, double x) {
    const double distance = fabs(x);
    if (filter == BOX) return x > -0.5 && x <= 0.5;
    if (distance >= radii[filter]) return 0;
    switch (filter) {
    case LANCZOS: return sinc(x) * sinc(x / 3);
    case HAMMING: return x == 0 ? 1 : sinc(x) * (0.54F + 0.46F * cos(M_PI * x));
    case BICUBIC:
        return distance < 1 ? (1.5 * distance - 2.5) * distance * distance + 1
                            : -0.5 * (((distance - 5) * distance + 8) * distance - 4);
    default: return 1 - distance;
    }
}

// The old pixels that make up one new one.
typedef struct taps {
    int64_t first, count;
    int32_t *weights;
} taps;

static void weigh(taps *out, int filter, double centre, double stretch, int64_t length) {
    const double reach = radii[filter] * stretch, narrow = 1 / stretch;
    out->first = (int64_t)fmax(centre - reach + 0.5, 0);
    out->count = (int64_t)fmin(centre + reach + 0.5, (double)length) - out->first;
    double total = 0;
    for (int64_t i = 0; i < out->count; i++)
        total += response(filter, ((double)(out->first + i) - centre + 0.5) * narrow);
    for (int64_t i = 0; i < out->count; i++) {
        const double weight = response(filter, ((double)(out->first + i) - centre + 0.5) * narrow);
        out->weights[i] = (int32_t)lround((total != 0 ? weight / total : weight) * ONE);
    }
}

// One malloc'ed block, with the weights after the list.
static taps *plan(int filter, int64_t from, int64_t to) {
    const double scale = (double)from / (double)to, stretch = fmax(scale, 1);
    const int64_t most = 2 * (int64_t)ceil(radii[filter] * stretch) + 1;
    taps *list = malloc((size_t)to * (sizeof *list + (size_t)most * sizeof *list->weights));
    double walked = scale / 2; // a running sum rounds as Pillow's does, where a product would not
    for (int64_t i = 0; list && i < to; i++) {
        list[i] = (taps){(int64_t)fmin(walked, (double)from - 1), 1, (int32_t *)(list + to) + i * most};
        list[i].weights[0] = ONE;
        if (filter != NEAREST) weigh(&list[i], filter, ((double)i + 0.5) * scale, stretch, from);
        walked += scale;
    }
    return list;
}

// Inlined for each number of channels, so that the sums stay in registers.
static inline void blend(uint8_t *to, const uint8_t *line, int64_t step, const taps *from, int channels) {
    int32_t sums[3] = {ONE / 2, ONE / 2, ONE / 2};
    for (int64_t i = 0; i < from->count; i++)
        for (int c = 0; c < channels; c++) sums[c] += line[(from->first + i) * step + c] * from->weights[i];
    for (int c = 0; c < channels; c++) to[c] = sums[c] < 0 ? 0 : sums[c] >= 255 * ONE ? 255 : (uint8_t)(sums[c] / ONE);
}

static bool resize_axis(image *picture, int axis, int64_t length, int filter, problem *why) {
    const image old = *picture;
    if (old.size[axis] == length) return true;
    image new = {0};
    if (!image_allocate(&new, axis == ACROSS ? length : old.size[ACROSS], axis == DOWN ? length : old.size[DOWN],
                        old.channels, why))
        return false;
    *picture = new;
    taps *list = plan(filter, old.size[axis], length);
    const bool planned = list;
    for (int64_t line = 0; planned && line < old.size[!axis]; line++) {
        for (int64_t i = 0; i < length; i++) {
            uint8_t *to = new.corner + line *new.step[!axis] + i *new.step[axis];
            if (old.channels == 3)
                blend(to, old.corner + line * old.step[!axis], old.step[axis], &list[i], 3);
            else
                blend(to, old.corner + line * old.step[!axis], old.step[axis], &list[i], 1);
        }
    }
    free(list);
    free(old.memory);
    return planned || complain(why, TN_FAILED, "does not fit in memory");
}

bool resize(image *picture, const int64_t size[2], int filter, problem *why) {
    // Rounding makes the order show in the result. This is Pillow 13's, which never widens a strip that it will
    // shorten.
    const int64_t lost_rows = picture->size[DOWN] - size[DOWN], lost_columns = picture->size[ACROSS] - size[ACROSS];
    const int first = lost_rows > 0 && lost_rows > 2 * lost_columns ? DOWN : ACROSS;
    return resize_axis(picture, first, size[first], filter, why) &&
           resize_axis(picture, !first, size[!first], filter, why);
}

bool resize_and_crop(image *picture, int64_t side, double share, int filter, problem *why) {
    const int shorter = picture->size[ACROSS] <= picture->size[DOWN] ? ACROSS : DOWN;
    int64_t size[2];
    size[shorter] = (int64_t)((double)side / share);
    size[!shorter] = size[shorter] * picture->size[!shorter] / picture->size[shorter];
    if (!resize(picture, size, filter, why)) return false;
    for (int axis = ACROSS; axis <= DOWN; axis++) {
        picture->corner += (size[axis] - side) / 2 * picture->step[axis];
        picture->size[axis] = side;
    }
    return true;
}
