// A row is a word with its length, then its ids, each with a bit that makes it a target. Only if some target is not its
// own id do the targets follow. A document that is not a language model's ends with its count of tokens that have
// the type 1, and its labels as doubles.
// A prompt ends with a word that says whether it is a chat, and its record as JSON with a terminator.
#include "host/records/store.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/scalar.h"
#include "host/formats/checksum.h"

enum { WORD = sizeof(uint32_t), LABEL_WORDS = sizeof(double) / WORD, WRITTEN_AT_ONCE = 64 << 10 };
#define TOP_BIT (UINT32_C(1) << 31)

void tn_token_store_start(tn_token_store *store, int descriptor, uint64_t stamp) {
    *store = (tn_token_store){descriptor, .summary = {stamp, .largest_id = -1, .largest_label = -1}};
}

void tn_token_store_close(tn_token_store *store) {
    if (store->descriptor >= 0) close(store->descriptor);
    for (int part = 0; part < TN_INDEX_PARTS; part++) free(store->parts[part].items);
    free(store->unwritten.items);
    tn_token_store_start(store, -1, 0);
}

static bool get(const tn_token_store *store, void *out, int64_t offset, int64_t bytes) {
    for (int64_t done = 0, count; done < bytes; done += tn_max(count, 0)) {
        count = pread(store->descriptor, (char *)out + done, (size_t)(bytes - done), offset + done);
        if (count == 0 || (count < 0 && errno != EINTR)) return false;
    }
    return true;
}

static tn_status put(tn_token_store *store, const void *data, int64_t bytes, tn_error *error) {
    for (int64_t done = 0, count; done < bytes; done += tn_max(count, 0)) {
        count = write(store->descriptor, (const char *)data + done, (size_t)(bytes - done));
        if (count < 0 && errno != EINTR)
            return tn_fail(error, "cannot store the tokens: %s", strerror(store->cause = errno));
    }
    return TN_OK;
}

static uint64_t sum_of(const tn_token_store *store) {
    uint64_t sum = tn_checksum_add(0, &store->summary, offsetof(tn_store_summary, sum));
    for (int part = 0; part < TN_INDEX_PARTS; part++)
        sum = tn_checksum_add(sum, store->parts[part].items, store->parts[part].count);
    return sum;
}

bool tn_token_store_load(tn_token_store *store, int descriptor, uint64_t stamp) {
    tn_store_summary *summary = &store->summary;
    struct stat about;
    tn_token_store_start(store, descriptor, 0);
    if (descriptor < 0 || fstat(descriptor, &about) != 0) return false;
    int64_t end = about.st_size - (int64_t)sizeof *summary;
    if (end < 0 || !get(store, summary, end, sizeof *summary) || summary->stamp != stamp) return false;
    for (int part = TN_INDEX_PARTS - 1; part >= 0; part--) {
        const int64_t bytes = summary->bytes[part];
        if (bytes < 0 || bytes > end) return false;
        store->parts[part] = (tn_pile){malloc((size_t)bytes + 1), bytes, bytes};
        if (!store->parts[part].items || !get(store, store->parts[part].items, end -= bytes, bytes)) return false;
    }
    return summary->sum == sum_of(store) && end == summary->words * WORD;
}

static tn_status add_row(tn_pile *words, const tn_row *row, bool tagged, tn_error *error) {
    const int64_t count = row->ids.count;
    uint32_t *out = tn_pile_room(words, 1 + 2 * count, WORD, error);
    if (!out) return TN_FAILED;
    bool apart = tagged;
    for (int64_t at = 0; at < count; at++) {
        const int32_t id = row->ids.items[at], target = tn_row_target(row, at);
        out[1 + at] = (uint32_t)id | (target == id ? TOP_BIT : 0);
        apart |= target != id && target != TN_IGNORED_LABEL;
    }
    for (int64_t at = 0; apart && at < count; at++) out[1 + count + at] = (uint32_t)tn_row_target(row, at);
    out[0] = (uint32_t)count | (apart ? TOP_BIT : 0);
    words->count += 1 + count * (1 + apart);
    return TN_OK;
}

static tn_status add_record(tn_pile *words, const tn_document *document, tn_error *error) {
    const int64_t bytes = (int64_t)strlen(document->record), count = 2 + bytes / WORD;
    uint32_t *out = tn_pile_room(words, count, WORD, error);
    if (!out) return TN_FAILED;
    out[0] = tn_has_note(document, TN_NOTE_CHAT);
    out[count - 1] = 0;
    memcpy(out + 1, document->record, (size_t)bytes);
    words->count += count;
    return TN_OK;
}

static tn_status flush(tn_token_store *store, tn_error *error) {
    const int64_t bytes = store->unwritten.count * WORD;
    store->unwritten.count = 0;
    return put(store, store->unwritten.items, bytes, error);
}

tn_status tn_token_store_add(tn_token_store *store, const tn_document *document, tn_error *error) {
    tn_pile *words = &store->unwritten;
    const int64_t start = words->count, tokens = tn_max(document->rows[0].ids.count, document->rows[1].ids.count);
    if (tokens > INT32_MAX) return tn_refuse(error, "a text has more than 2^31 tokens and no place to cut it");
    for (int row = 0; row < tn_rows_of(document->kind); row++)
        TN_TRY(add_row(words, &document->rows[row], document->kind == TN_TAGGED, error));
    if (!tn_is_causal(document->kind))
        TN_TRY(tn_pile_add(words, &(uint32_t){(uint32_t)document->typed}, 1, WORD, error));
    if (document->labels.count)
        TN_TRY(tn_pile_add(words, document->labels.items, document->labels.count * LABEL_WORDS, WORD, error));
    if (document->kind == TN_PROMPT) TN_TRY(add_record(words, document, error));
    const int64_t count = words->count - start;
    const tn_store_entry entry = {store->summary.words, (int32_t)tokens,
                                  (uint32_t)tn_checksum_add(0, (uint32_t *)words->items + start, count * WORD)};
    TN_TRY(tn_pile_add(&store->parts[TN_ENTRIES], &entry, sizeof entry, 1, error));
    store->summary.words += count;
    store->summary.tokens += tokens;
    store->summary.documents++;
    return words->count < WRITTEN_AT_ONCE ? TN_OK : flush(store, error);
}

tn_status tn_token_store_finish(tn_token_store *store, tn_error *error) {
    TN_TRY(flush(store, error));
    for (int part = 0; part < TN_INDEX_PARTS; part++)
        TN_TRY(put(store, store->parts[part].items, store->summary.bytes[part] = store->parts[part].count, error));
    store->summary.sum = sum_of(store);
    return put(store, &store->summary, sizeof store->summary, error);
}

static tn_status take_row(const uint32_t **words, tn_row *row, tn_error *error) {
    const uint32_t head = **words, *ids = *words + 1;
    const int64_t count = row->ids.count = head & ~TOP_BIT;
    if (!(row->ids.items = tn_allocate(error, count, WORD)) || !(row->targets = tn_allocate(error, count, WORD)))
        return TN_FAILED;
    for (int64_t at = 0; at < count; at++) {
        const int32_t id = row->ids.items[at] = (int32_t)(ids[at] & ~TOP_BIT);
        row->targets[at] = head & TOP_BIT ? (int32_t)ids[count + at] : ids[at] & TOP_BIT ? id : TN_IGNORED_LABEL;
    }
    *words = ids + count * (head & TOP_BIT ? 2 : 1);
    return TN_OK;
}

tn_status tn_token_store_get(const tn_token_store *store, int64_t number, tn_document *document, bool *damaged,
                             tn_error *error) {
    const tn_store_entry *entry = tn_store_entry_of(store, number);
    const int64_t count =
        (number + 1 < store->summary.documents ? entry[1].offset : store->summary.words) - entry->offset;
    uint32_t *words = tn_allocate(error, count, WORD);
    if (!words) return TN_FAILED;
    *damaged = !get(store, words, entry->offset * WORD, count * WORD) ||
               (uint32_t)tn_checksum_add(0, words, count * WORD) != entry->sum;
    document->kind = (tn_document_kind)store->summary.kind;
    const uint32_t *next = words;
    tn_status status = TN_OK;
    for (int row = 0; !*damaged && row < tn_rows_of(document->kind) && status == TN_OK; row++)
        status = take_row(&next, &document->rows[row], error);
    if (!*damaged && status == TN_OK && !tn_is_causal(document->kind)) {
        document->typed = *next++;
        status = tn_pile_add(&document->labels, next, (words + count - next) / LABEL_WORDS, sizeof(double), error);
    }
    if (!*damaged && document->kind == TN_PROMPT && status == TN_OK) {
        tn_note_on(document, TN_NOTE_CHAT, *next);
        if (!(document->record = strdup((const char *)(next + 1)))) status = tn_fail(error, "out of memory");
    }
    free(words);
    return status;
}
