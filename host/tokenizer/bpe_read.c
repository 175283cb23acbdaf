#include <stdio.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/tokenizer/bpe.h"

static uint64_t mask_for(size_t count) {
    uint64_t slots = 2;
    while (slots <= 2 * count) slots *= 2;
    return slots - 1;
}

tn_status tn_bpe_read_vocabulary(tn_arena *arena, tn_bpe *bpe, json_t *vocabulary) {
    if (!json_is_object(vocabulary)) return tn_refuse(arena->error, "model.vocab must map tokens to ids");
    const char *key;
    size_t length;
    json_t *id;
    int64_t bytes = 0;
    json_object_keylen_foreach(vocabulary, key, length, id) bytes += (int64_t)length;
    bpe->token_mask = mask_for(json_object_size(vocabulary));
    char *texts = tn_arena_allocate(arena, bytes, 1);
    if (!texts || !(bpe->tokens = tn_arena_allocate(arena, (int64_t)bpe->token_mask + 1, sizeof *bpe->tokens)))
        return TN_FAILED;
    json_object_keylen_foreach(vocabulary, key, length, id) {
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= TN_MOST_TOKENS)
            return tn_refuse(arena->error, "the id of \"%.200s\" must be from 0 to %d", key, TN_MOST_TOKENS - 1);
        tn_slice text = {key, (int64_t)length};
        text.at = memcpy(texts, text.at, (size_t)text.bytes);
        texts += text.bytes;
        *tn_bpe_token(bpe, text) = (tn_token){text, (int32_t)json_integer_value(id)};
        bpe->size = tn_max(bpe->size, json_integer_value(id) + 1);
        bpe->count++;
    }
    return TN_OK;
}

// A merge is ["a", "b"], or "a b".
static tn_status read_merge(tn_bpe *bpe, const json_t *entry, int32_t rank, tn_pile *joined, tn_error *error) {
    const tn_slice line = tn_json_slice(entry);
    const int64_t space = tn_find(line, 0, tn_slice_of(" "));
    const tn_slice left = space < 0 ? tn_json_slice(json_array_get(entry, 0)) : tn_between(line, 0, space);
    const tn_slice right =
        space < 0 ? tn_json_slice(json_array_get(entry, 1)) : tn_between(line, space + 1, line.bytes);
    if (!left.bytes || !right.bytes) return tn_refuse(error, "merge %d is not a pair of tokens", rank);
    joined->count = 0;
    TN_TRY(tn_pile_write(joined, left, error));
    TN_TRY(tn_pile_write(joined, right, error));
    const tn_merge merge = {tn_bpe_id(bpe, left), tn_bpe_id(bpe, right), tn_bpe_id(bpe, tn_pile_text(joined)), rank};
    if (merge.left < 0 || merge.right < 0 || merge.merged < 0)
        return tn_refuse(error, "merge %d, of \"%.*s\" and \"%.*s\", needs a token that model.vocab lacks", rank,
                         TN_QUOTED(left), TN_QUOTED(right));
    *tn_bpe_merge(bpe, merge.left, merge.right) = merge;
    if (tn_starts_with(right, TN_SPACE_MARK) && !tn_ends_with(left, TN_SPACE_MARK)) bpe->cuts_at_spaces = false;
    return TN_OK;
}

static tn_status read_merges(tn_arena *arena, tn_bpe *bpe, const json_t *merges) {
    if (!json_is_array(merges)) return tn_refuse(arena->error, "model.merges must be a list");
    bpe->merge_mask = mask_for(json_array_size(merges));
    if (!(bpe->merges = tn_arena_allocate(arena, (int64_t)bpe->merge_mask + 1, sizeof *bpe->merges))) return TN_FAILED;
    tn_pile joined = {0};
    tn_status status = TN_OK;
    for (size_t i = 0; i < json_array_size(merges) && status == TN_OK; i++)
        status = read_merge(bpe, json_array_get(merges, i), (int32_t)i + 1, &joined, arena->error);
    free(joined.items);
    return status;
}

static tn_status check_settings(const json_t *model, tn_error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int64_t i = 0; i < TN_COUNT(affixes); i++)
        if (tn_json_text(model, affixes[i]).bytes) return tn_refuse(error, "model.%s is not implemented", affixes[i]);
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return tn_refuse(error, "model.dropout is not implemented; set it to null");
    return TN_OK;
}

tn_status tn_bpe_read(tn_arena *arena, tn_bpe *bpe, const json_t *model) {
    TN_TRY(check_settings(model, arena->error));
    TN_TRY(tn_bpe_read_vocabulary(arena, bpe, json_object_get(model, "vocab")));
    const tn_slice unknown = tn_json_text(model, "unk_token");
    bpe->unknown = unknown.bytes ? tn_bpe_id(bpe, unknown) : -1;
    bpe->fuse_unknown = json_is_true(json_object_get(model, "fuse_unk"));
    bpe->ignore_merges = json_is_true(json_object_get(model, "ignore_merges"));
    for (int byte = 0; byte < 256; byte++) {
        char name[16];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->fallback[byte] =
            json_is_true(json_object_get(model, "byte_fallback")) ? tn_bpe_id(bpe, tn_slice_of(name)) : -1;
    }
    // With no unknown token a character may vanish, and bring two space marks together.
    bpe->cuts_at_spaces = !bpe->ignore_merges && bpe->unknown >= 0 && tn_bpe_id(bpe, TN_SPACE_MARK) >= 0;
    TN_TRY(read_merges(arena, bpe, json_object_get(model, "merges")));
    return TN_OK;
}
