#include "host/records/packing.h"

#include <stdlib.h>

#include "host/base/scalar.h"

static int64_t length_of(const tn_token_store *store, int64_t document) {
    return tn_store_entry_of(store, document)->tokens;
}

static tn_status pack_in_order(tn_packing *packing, const tn_token_store *store, int64_t seq_len, tn_error *error) {
    const int64_t count = store->summary.documents;
    for (int64_t document = 0, used = 0; document <= count; used += length_of(store, document++)) {
        if (document && document < count && used + length_of(store, document) <= seq_len) continue;
        TN_TRY(tn_grow(error, &packing->starts, packing->samples, sizeof *packing->starts));
        packing->starts[packing->samples] = document;
        if (document == count) break;
        packing->samples++;
        used = 0;
    }
    return TN_OK;
}

// The bins, in a queue for each amount of room that one may have left. Bins count from 1, so that 0 is none.
typedef struct shelf {
    int64_t capacity, bins;
    int64_t *first, *last; // by room
    int64_t *next;         // by bin
    uint64_t *filled;      // a bit for each queue that has a bin
} shelf;

// The least room of `wanted` or more that a bin has, or -1.
static int64_t tightest(const shelf *bins, int64_t wanted) {
    for (int64_t word = wanted / 64; word <= bins->capacity / 64; word++) {
        const uint64_t bits = bins->filled[word] & (word == wanted / 64 ? UINT64_MAX << wanted % 64 : UINT64_MAX);
        if (bits) return word * 64 + __builtin_ctzll(bits);
    }
    return -1;
}

static int64_t place(shelf *bins, int64_t length) {
    const int64_t room = tightest(bins, length), bin = room < 0 ? ++bins->bins : bins->first[room];
    const int64_t left = (room < 0 ? bins->capacity : room) - length;
    if (room >= 0 && !(bins->first[room] = bins->next[bin])) bins->filled[room / 64] &= ~(UINT64_C(1) << room % 64);
    *(bins->first[left] ? &bins->next[bins->last[left]] : &bins->first[left]) = bin;
    bins->last[left] = bin;
    bins->next[bin] = 0;
    bins->filled[left / 64] |= UINT64_C(1) << left % 64;
    return bin;
}

static int longest_first(const void *a, const void *b, void *store) {
    const int64_t x = *(const int64_t *)a, y = *(const int64_t *)b, longer = length_of(store, y) - length_of(store, x);
    return longer ? (longer > 0) - (longer < 0) : (x > y) - (x < y);
}

// Samples go in the order of their first documents. In the order of the bins, a held-out end would be the shortest.
static void lay_out(tn_packing *packing, int64_t *bin_of, int64_t count, int64_t *sample_of) {
    int64_t *starts = packing->starts;
    for (int64_t document = 0; document < count; document++) {
        int64_t *sample = &sample_of[bin_of[document]];
        if (!*sample) *sample = ++packing->samples;
        starts[bin_of[document] = *sample - 1]++;
    }
    for (int64_t sample = 1; sample <= packing->samples; sample++) starts[sample] += starts[sample - 1];
    for (int64_t document = count - 1; document >= 0; document--) packing->order[--starts[bin_of[document]]] = document;
}

// Best-fit decreasing: from the longest down, each document goes into the fullest sample that has room for it.
static tn_status pack_best_fit(tn_packing *packing, const tn_token_store *store, int64_t seq_len, tn_arena *work) {
    const int64_t count = store->summary.documents, word = sizeof(int64_t);
    shelf bins = {.capacity = tn_min(seq_len, store->summary.tokens)};
    bins.first = tn_arena_allocate(work, bins.capacity + 1, word);
    bins.last = tn_arena_allocate(work, bins.capacity + 1, word);
    bins.next = tn_arena_allocate(work, count + 1, word);
    bins.filled = tn_arena_allocate(work, bins.capacity / 64 + 1, word);
    int64_t *bin_of = tn_arena_allocate(work, count, word),
            *order = packing->order = tn_allocate(work->error, count, word);
    if (!bins.first || !bins.last || !bins.next || !bins.filled || !bin_of || !order) return TN_FAILED;
    for (int64_t i = 0; i < count; i++) order[i] = i;
    qsort_r(order, (size_t)count, sizeof *order, longest_first, (void *)store);
    for (int64_t i = 0; i < count; i++) bin_of[order[i]] = place(&bins, length_of(store, order[i]));
    if (!(packing->starts = tn_allocate(work->error, bins.bins + 1, word))) return TN_FAILED;
    lay_out(packing, bin_of, count, memset(bins.next, 0, (size_t)((bins.bins + 1) * word)));
    return TN_OK;
}

tn_status tn_pack(tn_packing *packing, const tn_token_store *store, const tn_records *options, tn_error *error) {
    *packing = (tn_packing){.samples = options->packing ? 0 : store->summary.documents};
    if (!options->packing) return TN_OK;
    if (!options->packing_strategy || strcmp(options->packing_strategy, "bfd") != 0)
        return pack_in_order(packing, store, options->seq_len, error);
    tn_arena work = {.error = error};
    const tn_status status = pack_best_fit(packing, store, options->seq_len, &work);
    tn_arena_free(&work);
    return status;
}

int64_t tn_packing_tokens(const tn_packing *packing, const tn_token_store *store, int64_t sample) {
    int64_t tokens = 0;
    for (int64_t at = tn_packing_start(packing, sample); at < tn_packing_start(packing, sample + 1); at++)
        tokens += length_of(store, tn_packing_document(packing, at));
    return tokens;
}
