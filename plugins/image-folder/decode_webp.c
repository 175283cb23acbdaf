// Alpha is dropped, and of an animation the first frame is taken, as by Pillow's convert("RGB").
#include <stdlib.h>
#include <sys/stat.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "image.h"

static bool damaged(problem *why, const char *cause) {
    return complain(why, TN_BAD_INPUT, "is damaged (%s); replace or remove it", cause);
}

// libwebp decodes from memory. The file starts with "RIFF" and the number of bytes that follow these first eight.
static bool read_whole(FILE *file, WebPData *data, problem *why) {
    uint8_t start[8];
    struct stat about;
    if (fread(start, sizeof start, 1, file) != 1 || fseek(file, 0, SEEK_SET) != 0 || fstat(fileno(file), &about) != 0)
        return complain(why, TN_BAD_INPUT, "cannot be read");
    data->size = sizeof start + (start[4] | start[5] << 8 | start[6] << 16 | (size_t)start[7] << 24);
    if (data->size > (size_t)about.st_size) return damaged(why, "it ends early");
    uint8_t *bytes = malloc(data->size);
    if (!(data->bytes = bytes)) return complain(why, TN_FAILED, "does not fit in memory");
    return fread(bytes, data->size, 1, file) == 1 || complain(why, TN_BAD_INPUT, "cannot be read");
}

// An animation's frame may cover only part of the canvas. WebPDemux has checked that it lies within it.
static bool paint(const WebPIterator *frame, image *canvas, problem *why) {
    const size_t bytes = (size_t)(canvas->size[DOWN] * canvas->step[DOWN]);
    const size_t start = (size_t)(frame->y_offset * canvas->step[DOWN] + frame->x_offset * canvas->step[ACROSS]);
    if (frame->width < canvas->size[ACROSS] || frame->height < canvas->size[DOWN]) memset(canvas->corner, 0, bytes);
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return complain(why, TN_FAILED, "needs the libwebp that Tenter was built with");
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){canvas->corner + start, (int)canvas->step[DOWN], bytes - start};
    const VP8StatusCode status = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (status == VP8_STATUS_OUT_OF_MEMORY) return complain(why, TN_FAILED, "does not fit in memory");
    return status == VP8_STATUS_OK || damaged(why, "its pixels cannot be decoded");
}

// Some programs put JPEG's name for the data before it.
static void find_orientation(const WebPDemuxer *chunks, int *orientation) {
    static const char name[] = "Exif\0";
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(chunks, "EXIF", 1, &exif)) return;
    const WebPData data = exif.chunk;
    const size_t skipped = data.size >= sizeof name && memcmp(data.bytes, name, sizeof name) == 0 ? sizeof name : 0;
    *orientation = exif_orientation(data.bytes + skipped, data.size - skipped);
    WebPDemuxReleaseChunkIterator(&exif);
}

static bool decode_chunks(const WebPDemuxer *chunks, image *out, int *orientation, problem *why) {
    WebPIterator frame;
    if (!chunks || !WebPDemuxGetFrame(chunks, 1, &frame)) return damaged(why, "its chunks hold no image");
    find_orientation(chunks, orientation);
    const bool decoded = image_allocate(out, WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH),
                                        WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT), 3, why) &&
                         paint(&frame, out, why);
    WebPDemuxReleaseIterator(&frame);
    return decoded;
}

bool decode_webp(FILE *file, image *out, int *orientation, problem *why) {
    WebPData data = {0};
    bool decoded = read_whole(file, &data, why);
    if (decoded) {
        WebPDemuxer *chunks = WebPDemux(&data);
        decoded = decode_chunks(chunks, out, orientation, why);
        WebPDemuxDelete(chunks);
    }
    free((void *)data.bytes);
    return decoded;
}
