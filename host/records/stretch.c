#include "host/records/stretch.h"

#include <stdlib.h>

#include "host/base/encoding.h"

enum { TRIED_BYTES = 256 };

static tn_status encode(const tn_parsed_record *record, tn_slice text, bool continues, int64_t line, tn_ids *ids) {
    const tn_text located = {text.at, text.bytes, record->path, line, 0};
    return tn_tokenizer_encode(record->recipe->tokenizer, &located, continues ? TN_CONTINUES : 0, ids, record->error);
}

// Tries cuts from *cut back to just after `earliest`. `ids` are those before the first that holds, or have no items.
static tn_status read_to_cut(const tn_parsed_record *record, const tn_item *stretch, int64_t earliest, int64_t *cut,
                             tn_ids *ids) {
    const tn_slice text = stretch->text;
    TN_TRY(encode(record, text, stretch->continues, stretch->line, ids));
    if (*cut == text.bytes) return TN_OK;
    for (; *cut > earliest; *cut = tn_character_start(text.at, *cut - 1)) {
        tn_ids tail;
        TN_TRY(encode(record, tn_between(text, *cut, text.bytes), true, 0, &tail));
        const int64_t own = ids->count - tail.count;
        const bool holds = own >= 0 && !memcmp(ids->items + own, tail.items, (size_t)tail.count * sizeof(int32_t));
        free(tail.items);
        if (holds) ids->count = own;
        if (holds) return TN_OK;
    }
    free(ids->items);
    *ids = (tn_ids){0};
    return TN_OK;
}

tn_status tn_stretch_read(tn_parsed_record *record, const tn_item *stretch, tn_document *document) {
    const char *text = stretch->text.at;
    const int64_t plain = (int64_t)strnlen(text, (size_t)tn_utf8_length(text, stretch->own));
    document->kind = TN_STRETCH;
    tn_note_on(document, TN_NOTE_NOT_UTF8, plain < stretch->own);
    if (plain < stretch->own) document->odd_line = stretch->line + tn_line_at(text, plain) - 1;
    TN_TRY(tn_record_needs_tokenizer(record, document));
    return read_to_cut(record, stretch, stretch->own - 1, &(int64_t){stretch->own}, &document->rows->ids);
}

// A text in which no cut holds is tried again only once it has doubled, so that the time stays linear.
tn_status tn_stretch_join(tn_joiner *joiner, tn_parsed_record *record, const tn_item *stretch, tn_document *document) {
    tn_ids *ids = &document->rows->ids;
    if (!joiner->text.count && ids->items) return TN_OK;
    if (!joiner->text.count) joiner->continues = stretch->continues;
    free(ids->items);
    *ids = (tn_ids){0};
    const int64_t end = joiner->text.count + stretch->own;
    int64_t cut = end;
    TN_TRY(tn_pile_write(&joiner->text, stretch->text, record->error));
    const tn_item joined = {tn_pile_text(&joiner->text), .continues = joiner->continues};
    if (end == joined.text.bytes || end >= 2 * joiner->tried_bytes) {
        TN_TRY(read_to_cut(record, &joined, end - TRIED_BYTES, &cut, ids));
        joiner->tried_bytes = ids->items ? 0 : end;
    }
    if (!ids->items) cut = 0;
    joiner->continues |= cut > 0;
    memmove(joiner->text.items, joined.text.at + cut, (size_t)(joiner->text.count = end - cut));
    return TN_OK;
}
