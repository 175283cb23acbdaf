#include "host/tokenizer/gguf_pipeline.h"

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/tokenizer/state.h"

#define WORDS_WITH(digits)                                                                                  \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" \
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct splitting {
    const char *name, *regexes[2];
    bool ignores_merges; // for a word that is a token
} splittings[] = {
    {"gpt-2", {TN_BYTE_LEVEL_WORDS}, false},          {"smollm", {"\\p{N}", TN_BYTE_LEVEL_WORDS}, false},
    {"llama-bpe", {WORDS_WITH("\\p{N}{1,3}")}, true}, {"smaug-bpe", {WORDS_WITH("\\p{N}{1,3}")}, false},
    {"qwen2", {WORDS_WITH("\\p{N}")}, false},         {"bloom", {" ?[^(\\s|[.,!?…。，、।۔،])]+"}, false},
};

// The last step is the one that spells bytes.
static bool splits_as(const tn_text_steps *steps, const struct splitting *known) {
    const int count = known->regexes[1] ? 2 : 1;
    bool same = steps->count == count + 1;
    for (int i = 0; same && i < count; i++) {
        const tn_text_step *step = &steps->items[i];
        same = step->action == TN_TEXT_SPLIT && step->delimiter == TN_ISOLATED && !step->invert &&
               tn_pattern_is(step->pattern, known->regexes[i], true);
    }
    return same;
}

static bool spells_every_byte(const tn_bpe *bpe) {
    for (int byte = 0; byte < 256; byte++) {
        char text[2];
        if (tn_bpe_id(bpe, tn_spell_byte((uint8_t)byte, text)) < 0) return false;
    }
    return true;
}

static tn_status find_byte_level(const tn_tokenizer *tokenizer, tn_gguf_pipeline *pipeline, tn_error *error) {
    const tn_text_steps *steps = &tokenizer->pre_tokenizer, *normalizer = &tokenizer->normalizer;
    const tn_text_step *form = normalizer->items;
    const bool composes =
        normalizer->count == 1 && form->action == TN_TEXT_UNICODE && form->compose && !form->compatible;
    if (normalizer->count && !composes) return tn_refuse(error, "llama.cpp does not run its normalizer");
    if ((tokenizer->bpe.unknown >= 0 || tokenizer->bpe.fallback[0] >= 0) && !spells_every_byte(&tokenizer->bpe))
        return tn_refuse(error, "llama.cpp has no unk_token or byte_fallback for the bytes that its vocabulary lacks");
    for (int i = 0; i < steps->count; i++)
        if (steps->items[i].action == TN_TEXT_PREPEND)
            return tn_refuse(error, "llama.cpp has no add_prefix_space in a byte-level BPE");
    bool known = false;
    for (const struct splitting *one = splittings; one < splittings + TN_COUNT(splittings); one++) {
        if (!splits_as(steps, one)) continue;
        known = true;
        if (one->ignores_merges == tokenizer->bpe.ignore_merges) pipeline->splitting = one->name;
    }
    if (!known) return tn_refuse(error, "its pre_tokenizer is not that of GPT-2, SmolLM, Llama 3, Qwen2 or BLOOM");
    if (!pipeline->splitting) return tn_refuse(error, "llama.cpp has ignore_merges only with Llama 3's pre_tokenizer");
    if (composes)
        tn_say("warning: llama.cpp does not run the tokenizer's NFC normalizer, so it gives the same ids only for text "
               "that is in that form, as nearly all text is");
    return TN_OK;
}

// llama.cpp marks the spaces, perhaps adds one, and merges the whole text as one word. Gemma's split at spaces finds
// none once they are marked.
static tn_status find_sentence_pieces(const tn_tokenizer *tokenizer, tn_gguf_pipeline *pipeline, tn_error *error) {
    const tn_text_steps *lists[] = {&tokenizer->normalizer, &tokenizer->pre_tokenizer};
    bool marks = false;
    for (int64_t list = 0; list < TN_COUNT(lists); list++) {
        for (const tn_text_step *step = lists[list]->items; step < lists[list]->items + lists[list]->count; step++) {
            const bool of_mark = step->text.at && tn_same(step->text, TN_SPACE_MARK),
                       prefixes = of_mark && step->action == TN_TEXT_PREPEND;
            if (prefixes && step->unless_there)
                tn_say("warning: llama.cpp adds a space where this tokenizer does not: before a text that starts with "
                       "one%s, so its ids differ there",
                       step->only_first ? ", and after each special token" : "");
            if (prefixes && !pipeline->prefixes_space)
                pipeline->prefixes_space = true;
            else if (of_mark && step->action == TN_TEXT_REPLACE && tn_pattern_is(step->pattern, " ", false))
                marks = true;
            else if (!marks || step->action != TN_TEXT_SPLIT || step->invert ||
                     !tn_pattern_is(step->pattern, " ", false))
                return tn_refuse(error, "llama.cpp does not run its %s", list ? "pre_tokenizer" : "normalizer");
        }
    }
    if (!marks) return tn_refuse(error, "it is neither a byte-level BPE nor SentencePiece's");
    if (tokenizer->bpe.ignore_merges) return tn_refuse(error, "llama.cpp has no ignore_merges in SentencePiece's BPE");
    for (int byte = 0; byte < 256; byte++)
        if (tokenizer->bpe.fallback[byte] < 0)
            return tn_refuse(error, "llama.cpp needs byte_fallback, with a token for each byte");
    return TN_OK;
}

// In a model that is called Phi-3, llama.cpp drops the white space after each added token but these three.
static bool strips_as_phi3(const tn_tokenizer *tokenizer) {
    const tn_added_set *set = &tokenizer->raw_tokens;
    int64_t kept = 0;
    for (const tn_added_token *token = set->tokens; token < set->tokens + set->count; token++) {
        const bool keeps = tn_spells(token->content, "<unk>") || tn_spells(token->content, "<s>") ||
                           tn_spells(token->content, "<|endoftext|>");
        if (token->rstrip == keeps) return false;
        kept += keeps;
    }
    return kept == 3 && !tokenizer->normalized_tokens.count && tn_bpe_id(&tokenizer->bpe, tn_slice_of("</s>")) >= 0;
}

// Otherwise it cuts each out of the text wherever it finds it, and does no more.
static tn_status check_added(const tn_added_set *set, bool strips, tn_error *error) {
    for (const tn_added_token *token = set->tokens; token < set->tokens + set->count; token++) {
        const char *flag = token->lstrip                             ? "lstrip"
                           : token->rstrip && !strips                ? "rstrip"
                           : token->single_word                      ? "single_word"
                           : token->split                            ? "split_special_tokens"
                           : !tn_same(token->sought, token->content) ? "normalized"
                                                                     : NULL;
        if (flag)
            return tn_refuse(error, "llama.cpp would not honour \"%s\" for the added token \"%.*s\"", flag,
                             TN_QUOTED(token->content));
    }
    return TN_OK;
}

tn_status tn_gguf_pipeline_find(const tn_tokenizer *tokenizer, tn_gguf_pipeline *pipeline, tn_error *error) {
    const tn_text_steps *steps = &tokenizer->pre_tokenizer;
    *pipeline = (tn_gguf_pipeline){.is_phi3 = strips_as_phi3(tokenizer)};
    TN_TRY(check_added(&tokenizer->raw_tokens, pipeline->is_phi3, error));
    TN_TRY(check_added(&tokenizer->normalized_tokens, pipeline->is_phi3, error));
    return steps->count && steps->items[steps->count - 1].action == TN_TEXT_SPELL_BYTES
               ? find_byte_level(tokenizer, pipeline, error)
               : find_sentence_pieces(tokenizer, pipeline, error);
}

// The merge that comes first among `count` symbols, or NULL. A symbol that is no token is -1.
static const tn_merge *first_merge(const tn_bpe *bpe, const int32_t *symbols, int64_t count, int64_t *at) {
    const tn_merge *first = NULL;
    for (int64_t i = 0; i + 1 < count; i++) {
        const tn_merge *merge = tn_bpe_merge(bpe, symbols[i], symbols[i + 1]);
        if (!merge->rank || (first && first->rank <= merge->rank)) continue;
        first = merge;
        *at = i;
    }
    return first;
}

// llama.cpp joins any two neighbours that spell a token, the highest score first. Wherever two do, they came about as
// they do when that token's text is merged alone. So it takes our steps if each token's score is minus the rank of the
// last merge there, and if no token's text is left as two pieces that we would not join.
tn_status tn_gguf_score(const tn_tokenizer *tokenizer, tn_slice token, float *score, tn_error *error) {
    enum { MOST_CHARACTERS = 256 };
    int32_t symbols[MOST_CHARACTERS];
    int64_t count = 0, at = 0;
    for (int64_t start = 0, end; start < token.bytes; start = end) {
        if (count == MOST_CHARACTERS)
            return tn_refuse(error, "the token \"%.*s\" has more than %d characters", TN_QUOTED(token),
                             MOST_CHARACTERS);
        end = start + tn_character_bytes(token.at[start]);
        symbols[count++] = tn_bpe_id(&tokenizer->bpe, tn_between(token, start, end));
    }
    for (const tn_merge *merge; (merge = first_merge(&tokenizer->bpe, symbols, count, &at)); count--) {
        symbols[at] = merge->merged;
        memmove(symbols + at + 1, symbols + at + 2, (size_t)(count - at - 2) * sizeof *symbols);
        *score = (float)-merge->rank;
    }
    if (count != 2) return TN_OK;
    return tn_refuse(error, "llama.cpp would form the token \"%.*s\", which its merges do not", TN_QUOTED(token));
}
