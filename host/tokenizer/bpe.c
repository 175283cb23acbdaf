// A word is a linked list of symbols. A heap holds the merges that neighbours allow, so n symbols take n log n.
#include "host/tokenizer/bpe.h"

enum { CACHED_WORDS = 1 << 16, CACHED_BYTES = 30, CACHED_IDS = 8 };

// One line of a processor's cache. A new word takes the place of whichever had its slot.
typedef struct tn_cached_word {
    uint8_t bytes, count;
    char text[CACHED_BYTES];
    int32_t ids[CACHED_IDS];
} tn_cached_word;

typedef struct symbol {
    int32_t id; // -1 once its left neighbour has taken it in
    int32_t previous, next;
} symbol;

static uint64_t scramble(uint64_t value) { return value * UINT64_C(0x9e3779b97f4a7c15) >> 32; }

static uint64_t hash(tn_slice text) {
    uint64_t value = UINT64_C(0xcbf29ce484222325);
    for (int64_t i = 0; i < text.bytes; i++) value = (value ^ (uint8_t)text.at[i]) * UINT64_C(0x100000001b3);
    return scramble(value);
}

tn_token *tn_bpe_token(const tn_bpe *bpe, tn_slice text) {
    for (uint64_t slot = hash(text);; slot++) {
        tn_token *token = &bpe->tokens[slot & bpe->token_mask];
        if (!token->text.at || tn_same(token->text, text)) return token;
    }
}

tn_merge *tn_bpe_merge(const tn_bpe *bpe, int32_t left, int32_t right) {
    for (uint64_t slot = scramble((uint64_t)left * TN_MOST_TOKENS + (uint64_t)right);; slot++) {
        tn_merge *merge = &bpe->merges[slot & bpe->merge_mask];
        if (!merge->rank || (merge->left == left && merge->right == right)) return merge;
    }
}

// Gives their count, which is at most the word's bytes. As in the `tokenizers` library, an unknown token waits for the
// next known character, and is left out if the vocabulary has none.
static int32_t spell_out(const tn_bpe *bpe, tn_slice word, symbol *symbols) {
    int32_t count = 0;
    bool unknown = false;
    for (int64_t at = 0, end; at < word.bytes; at = end) {
        end = at + tn_character_bytes(word.at[at]);
        const int32_t id = tn_bpe_id(bpe, tn_between(word, at, end));
        bool falls_back = id < 0;
        for (int64_t i = at; falls_back && i < end; i++) falls_back = bpe->fallback[(uint8_t)word.at[i]] >= 0;
        for (int64_t i = at; falls_back && i < end; i++) symbols[count++].id = bpe->fallback[(uint8_t)word.at[i]];
        if (falls_back) continue;
        if (unknown && (id >= 0 || !bpe->fuse_unknown)) symbols[count++].id = bpe->unknown;
        if (id >= 0) symbols[count++].id = id;
        unknown = id < 0 && bpe->unknown >= 0;
    }
    if (unknown) symbols[count++].id = bpe->unknown;
    for (int32_t i = 0; i < count; i++) symbols[i].previous = i - 1, symbols[i].next = i + 1 < count ? i + 1 : -1;
    return count;
}

// Of the symbol at `at` with its right neighbour, or NULL.
static const tn_merge *merge_at(const tn_bpe *bpe, const symbol *symbols, int32_t at) {
    if (at < 0 || symbols[at].id < 0 || symbols[at].next < 0) return NULL;
    const tn_merge *merge = tn_bpe_merge(bpe, symbols[at].id, symbols[symbols[at].next].id);
    return merge->rank ? merge : NULL;
}

// An entry of the heap is a rank above a position, so that the leftmost of equal merges comes first.
static tn_status offer(const tn_bpe *bpe, const symbol *symbols, int32_t at, tn_pile *queue, tn_error *error) {
    const tn_merge *merge = merge_at(bpe, symbols, at);
    if (!merge) return TN_OK;
    if (!tn_pile_room(queue, 1, sizeof(uint64_t), error)) return TN_FAILED;
    uint64_t *heap = queue->items;
    const uint64_t entry = (uint64_t)merge->rank << 32 | (uint64_t)at;
    int64_t hole = queue->count++;
    for (; hole > 0 && heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2) heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = entry;
    return TN_OK;
}

static uint64_t take_least(tn_pile *queue) {
    uint64_t *heap = queue->items;
    const uint64_t least = heap[0], last = heap[--queue->count];
    int64_t hole = 0;
    for (int64_t child = 1; child < queue->count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < queue->count && heap[child + 1] < heap[child];
        if (heap[child] >= last) break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return least;
}

static tn_status merge_word(const tn_bpe *bpe, tn_slice word, tn_bpe_work *work, tn_error *error) {
    const int32_t whole = bpe->ignore_merges ? tn_bpe_id(bpe, word) : -1;
    if (whole >= 0) return tn_pile_add(&work->ids, &whole, 1, sizeof whole, error);
    if (word.bytes > INT32_MAX) return tn_refuse(error, "a single word is longer than 2 GiB; split the text");
    symbol *symbols = tn_pile_room(&work->symbols, word.bytes, sizeof *symbols, error);
    if (!symbols) return TN_FAILED;
    const int32_t count = spell_out(bpe, word, symbols);
    for (int32_t at = 0; at < count; at++) TN_TRY(offer(bpe, symbols, at, &work->queue, error));
    while (work->queue.count) {
        const uint64_t entry = take_least(&work->queue);
        const int32_t at = (int32_t)(entry & INT32_MAX);
        const tn_merge *merge = merge_at(bpe, symbols, at);
        if (!merge || (uint64_t)merge->rank != entry >> 32) continue; // an earlier merge has changed the pair
        symbol *left = &symbols[at], *right = &symbols[left->next];
        *left = (symbol){merge->merged, left->previous, right->next};
        right->id = -1;
        if (left->next >= 0) symbols[left->next].previous = at;
        TN_TRY(offer(bpe, symbols, left->previous, &work->queue, error));
        TN_TRY(offer(bpe, symbols, at, &work->queue, error));
    }
    for (int32_t at = count ? 0 : -1; at >= 0; at = symbols[at].next)
        TN_TRY(tn_pile_add(&work->ids, &symbols[at].id, 1, sizeof(int32_t), error));
    return TN_OK;
}

static tn_status encode_word(const tn_bpe *bpe, tn_slice word, tn_bpe_work *work, tn_error *error) {
    if (word.bytes > CACHED_BYTES) return merge_word(bpe, word, work, error);
    tn_cached_word *cached = &work->cache[hash(word) % CACHED_WORDS];
    if (tn_same((tn_slice){cached->text, cached->bytes}, word))
        return tn_pile_add(&work->ids, cached->ids, cached->count, sizeof(int32_t), error);
    const int64_t start = work->ids.count;
    TN_TRY(merge_word(bpe, word, work, error));
    const int64_t count = work->ids.count - start;
    if (count < 1 || count > CACHED_IDS) return TN_OK;
    cached->bytes = (uint8_t)word.bytes;
    cached->count = (uint8_t)count;
    memcpy(cached->text, word.at, (size_t)word.bytes);
    memcpy(cached->ids, (int32_t *)work->ids.items + start, (size_t)count * sizeof(int32_t));
    return TN_OK;
}

// Llama 2 and Mistral hand over a whole text as one word. Cutting it where no merge crosses gives the same ids, from
// the cache and in little memory.
tn_status tn_bpe_encode(const tn_bpe *bpe, tn_slice word, tn_bpe_work *work, tn_error *error) {
    if (!work->cache && !(work->cache = tn_allocate(error, CACHED_WORDS, sizeof *work->cache))) return TN_FAILED;
    int64_t start = 0;
    for (int64_t at = 0; bpe->cuts_at_spaces && (at = tn_find(word, at + 1, TN_SPACE_MARK)) > 0;) {
        if (tn_ends_with(tn_between(word, start, at), TN_SPACE_MARK)) continue;
        TN_TRY(encode_word(bpe, tn_between(word, start, at), work, error));
        start = at;
    }
    return encode_word(bpe, tn_between(word, start, word.bytes), work, error);
}
