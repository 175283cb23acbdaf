// A token may hold part of a character, so the bytes that end one wait for the next.
#include <stdlib.h>

#include "host/tokenizer/state.h"

struct tn_decoder {
    const tn_tokenizer *tokenizer;
    bool started;
    tn_pile bytes, text; // not yet decoded; last given out
};

tn_slice tn_tokenizer_bytes(const tn_tokenizer *tokenizer, int32_t id) {
    return id >= 0 && id < tokenizer->size && tokenizer->decoded[id].at ? tokenizer->decoded[id] : tn_slice_of("");
}

tn_decoder *tn_decoder_new(const tn_tokenizer *tokenizer, bool continues, tn_error *error) {
    tn_decoder *decoder = tn_allocate(error, 1, sizeof *decoder);
    if (decoder) *decoder = (tn_decoder){tokenizer, .started = continues};
    return decoder;
}

void tn_decoder_free(tn_decoder *decoder) {
    if (!decoder) return;
    free(decoder->bytes.items);
    free(decoder->text.items);
    free(decoder);
}

// How many bytes at the start agree with a UTF-8 character, by table 3-7 of the Unicode standard.
static int64_t agreeing_bytes(tn_slice text) {
    const uint8_t *bytes = (const uint8_t *)text.at, lead = *bytes;
    if (lead < 0xc2 || lead > 0xf4) return lead < 0x80;
    uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    int64_t count = 1;
    for (; count < tn_character_bytes(*text.at) && count < text.bytes; count++, low = 0x80, high = 0xbf)
        if (bytes[count] < low || bytes[count] > high) break;
    return count;
}

static const char *give_out(tn_decoder *decoder, bool last, int64_t *bytes, tn_error *error) {
    tn_slice left = tn_pile_text(&decoder->bytes);
    decoder->text.count = 0;
    for (int64_t count; left.bytes; left = tn_between(left, count ? count : 1, left.bytes)) {
        const bool whole = (count = agreeing_bytes(left)) == tn_character_bytes(*left.at);
        if (!whole && count == left.bytes && !last) break;
        if (tn_pile_write(&decoder->text, whole ? tn_between(left, 0, count) : tn_slice_of("\xef\xbf\xbd"), error))
            return NULL;
    }
    if (left.bytes) memmove(decoder->bytes.items, left.at, (size_t)left.bytes);
    decoder->bytes.count = left.bytes;
    *bytes = decoder->text.count;
    return tn_pile_add(&decoder->text, "", 1, 1, error) == TN_OK ? decoder->text.items : NULL;
}

const char *tn_decoder_add(tn_decoder *decoder, int32_t id, int64_t *bytes, tn_error *error) {
    tn_slice part = tn_tokenizer_bytes(decoder->tokenizer, id);
    const bool first = part.bytes && !decoder->started;
    if (first && decoder->tokenizer->drops_first_space && *part.at == ' ') part = tn_between(part, 1, part.bytes);
    decoder->started |= first;
    return tn_pile_write(&decoder->bytes, part, error) == TN_OK ? give_out(decoder, false, bytes, error) : NULL;
}

const char *tn_decoder_finish(tn_decoder *decoder, int64_t *bytes, tn_error *error) {
    return give_out(decoder, true, bytes, error);
}
