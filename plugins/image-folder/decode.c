// From a file to upright pixels. The content tells the format, since downloaded files are often misnamed.
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "image.h"

enum { MOST_PIXELS = 1 << 28 };

bool complain(problem *why, tn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why->text, sizeof why->text, format, arguments);
    va_end(arguments);
    why->status = status;
    return false;
}

bool image_allocate(image *out, int64_t width, int64_t height, int channels, problem *why) {
    if (width < 1 || height < 1 || width > MOST_PIXELS / height)
        return complain(why, TN_BAD_INPUT, "is too large: %" PRId64 " x %" PRId64 " pixels, and the limit is %d in all",
                        width, height, MOST_PIXELS);
    uint8_t *memory = malloc((size_t)(width * height * channels));
    *out = (image){memory, memory, {width, height}, {channels, width * channels}, channels};
    return memory || complain(why, TN_FAILED, "does not fit in memory");
}

bool check_length(FILE *file, int64_t width, int64_t height, double fewest_bytes_per_pixel, problem *why) {
    struct stat about;
    const double pixels = (double)width * (double)height;
    if (pixels > MOST_PIXELS || fstat(fileno(file), &about) != 0) return true; // the former is refused as too large
    return pixels * fewest_bytes_per_pixel <= (double)about.st_size ||
           complain(why, TN_BAD_INPUT,
                    "is damaged (too short for %" PRId64 " x %" PRId64 " pixels); replace or remove it", width, height);
}

// ITU-R 601 luma in 16-bit fixed point, left in each pixel's first byte.
static void make_grey(image *picture) {
    for (int64_t i = 0; i < picture->size[ACROSS] * picture->size[DOWN]; i++) {
        uint8_t *pixel = picture->corner + i * picture->step[ACROSS];
        pixel[0] = (uint8_t)((19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16);
    }
    picture->channels = 1;
}

typedef bool decoder(FILE *file, image *out, int *orientation, problem *why);

static decoder *decoder_for(FILE *file, problem *why) {
    static const char pointer[] = "version https://git-lfs";
    char start[sizeof pointer] = "";
    if (!fread(start, 1, sizeof start - 1, file) || fseek(file, 0, SEEK_SET) != 0)
        complain(why, TN_BAD_INPUT, "%s; replace or remove it", feof(file) ? "is empty" : "cannot be read");
    else if (memcmp(start, "\xff\xd8\xff", 3) == 0)
        return decode_jpeg;
    else if (memcmp(start, "\x89PNG", 4) == 0)
        return decode_png;
    else if (memcmp(start, "RIFF", 4) == 0 && memcmp(start + 8, "WEBP", 4) == 0)
        return decode_webp;
    else if (strcmp(start, pointer) == 0)
        complain(why, TN_BAD_INPUT, "is a Git LFS pointer; run git lfs pull");
    else
        complain(why, TN_BAD_INPUT, "holds neither JPEG nor PNG nor WebP; convert or remove it");
    return NULL;
}

static FILE *open_file(const char *path, problem *why) {
    char cause[128];
    FILE *file = fopen(path, "rbe");
    if (!file) complain(why, TN_BAD_INPUT, "cannot be opened: %s", strerror_r(errno, cause, sizeof cause));
    return file;
}

bool check_signature(const char *path, problem *why) {
    FILE *file = open_file(path, why);
    if (!file) return false;
    const bool known = decoder_for(file, why);
    fclose(file);
    return known;
}

bool decode(const char *path, int channels, image *out, problem *why) {
    FILE *file = open_file(path, why);
    if (!file) return false;
    int orientation = 1;
    decoder *decode_file = decoder_for(file, why);
    const bool decoded = decode_file && decode_file(file, out, &orientation, why);
    fclose(file);
    if (!decoded) return false;
    if (channels == 1) make_grey(out);
    turn_upright(out, orientation);
    return true;
}
