#include "host/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/formats/checksum.h"

// PCRE2's match limit starts anew at each position that it tries, and leaves possessive repeats uncounted. So the
// search for a position is written into the regex, and no repeat is made possessive: the limit then holds for a whole
// search.
enum { MOST_STEPS = 20000000, STEPS_PER_BYTE = 16, JIT_STACK_BYTES = 64 << 20 };

struct tn_pattern {
    tn_pile source;
    pcre2_code *code; // NULL for a plain string
    bool has_jit;
};

// Inside a class: an intersection, or an inner class that would mean something else without its brackets.
static bool is_beyond_a_union(tn_slice rest, int64_t classes) {
    static const char *const starts[] = {"&&", "[^", "[:", "[-", "[]", "-["};
    for (int64_t i = 0; i < TN_COUNT(starts); i++)
        if (tn_starts_with(rest, tn_slice_of(starts[i]))) return true;
    return classes > 1 && (tn_starts_with(rest, tn_slice_of("-]")) || tn_starts_with(rest, tn_slice_of("]-")));
}

// Spells Oniguruma's dialect for PCRE2, whose \s also takes U+180E, and refuses what the two read differently.
static tn_status translate(tn_slice source, tn_pile *out, tn_error *error) {
    int64_t classes = 0; // that are open. One inside another adds its characters, so its brackets can go
    TN_TRY(tn_pile_write(out, tn_slice_of("(?s:.*?)\\K(?:"), error));
    for (int64_t at = 0, length; at < source.bytes; at += length) {
        const tn_slice rest = tn_between(source, at, source.bytes);
        length = *rest.at == '\\' && rest.bytes > 1 ? 2 : 1;
        tn_slice part = {rest.at, length};
        if ((length == 2 && strchr("wWbBhH", rest.at[1])) || (classes && is_beyond_a_union(rest, classes)))
            return tn_refuse(error, "\"%.*s\" in the regex %.*s is not implemented", (int)tn_min(rest.bytes, 2),
                             rest.at, TN_QUOTED(source));
        if ((*rest.at == '[' && ++classes > 1) || (*rest.at == ']' && classes && --classes > 0)) continue;
        if (tn_spells(part, "\\s")) part = tn_slice_of("\\p{White_Space}");
        if (tn_spells(part, "\\S")) part = tn_slice_of("\\P{White_Space}");
        TN_TRY(tn_pile_write(out, part, error));
    }
    return tn_pile_write(out, tn_slice_of(")"), error);
}

static tn_status compile(tn_pattern *pattern, tn_slice translated, tn_error *error) {
    const uint32_t options =
        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ANCHORED | PCRE2_NO_AUTO_POSSESS | PCRE2_NEVER_BACKSLASH_C;
    int cause;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)translated.at, (size_t)translated.bytes, options, &cause, &(size_t){0}, NULL);
    if (!pattern->code) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(cause, message, sizeof message);
        return tn_refuse(error, "the regex %.*s cannot be used: %s", TN_QUOTED(tn_pile_text(&pattern->source)),
                         (const char *)message);
    }
    pattern->has_jit = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return TN_OK;
}

tn_pattern *tn_pattern_new(tn_slice source, bool regex, tn_error *error) {
    if (!source.bytes) return tn_refuse_null(error, "a pattern needs a String or a Regex that is not empty");
    if (!regex && source.bytes > TN_LONGEST_SOUGHT)
        return tn_refuse_null(error, "the pattern \"%.40s...\" has more than %d bytes", source.at, TN_LONGEST_SOUGHT);
    tn_pattern *pattern = tn_allocate(error, 1, sizeof *pattern);
    tn_pile translated = {0};
    const bool made = pattern && tn_pile_write(&pattern->source, source, error) == TN_OK &&
                      (!regex || (translate(source, &translated, error) == TN_OK &&
                                  compile(pattern, tn_pile_text(&translated), error) == TN_OK));
    free(translated.items);
    if (!made) tn_pattern_free(pattern);
    return made ? pattern : NULL;
}

tn_pattern *tn_pattern_read(const json_t *component, tn_error *error) {
    const json_t *pattern = json_object_get(component, "pattern");
    const bool regex = json_object_get(pattern, "Regex");
    return tn_pattern_new(tn_json_text(pattern, regex ? "Regex" : "String"), regex, error);
}

void tn_pattern_free(tn_pattern *pattern) {
    if (!pattern) return;
    pcre2_code_free(pattern->code);
    free(pattern->source.items);
    free(pattern);
}

void tn_matcher_free(tn_matcher *matcher) {
    pcre2_jit_stack_free(matcher->stack);
    pcre2_match_context_free(matcher->limits);
    pcre2_match_data_free(matcher->found);
    *matcher = (tn_matcher){0};
}

// It has no stack where there is no JIT.
static tn_status prepare(tn_matcher *matcher, tn_error *error) {
    matcher->found = pcre2_match_data_create(1, NULL);
    matcher->limits = pcre2_match_context_create(NULL);
    if (!matcher->found || !matcher->limits) {
        tn_matcher_free(matcher);
        return tn_fail(error, "out of memory");
    }
    pcre2_set_heap_limit(matcher->limits, JIT_STACK_BYTES / 1024);
    matcher->stack = pcre2_jit_stack_create(32 << 10, JIT_STACK_BYTES, NULL);
    if (matcher->stack) pcre2_jit_stack_assign(matcher->limits, NULL, matcher->stack);
    return TN_OK;
}

static tn_status search(const tn_pattern *pattern, tn_matcher *matcher, tn_slice text, int64_t from, tn_match *match,
                        tn_error *error) {
    if (!matcher->found) TN_TRY(prepare(matcher, error));
    pcre2_set_match_limit(matcher->limits,
                          (uint32_t)tn_min(MOST_STEPS + STEPS_PER_BYTE * (text.bytes - from), INT32_MAX));
    const int result = (pattern->has_jit && matcher->stack ? pcre2_jit_match : pcre2_match)(
        pattern->code, (PCRE2_SPTR)text.at, (size_t)text.bytes, (size_t)from, PCRE2_NO_UTF_CHECK, matcher->found,
        matcher->limits);
    const size_t *ends = pcre2_get_ovector_pointer(matcher->found);
    *match = result >= 0 ? (tn_match){(int64_t)ends[0], (int64_t)ends[1]} : TN_NO_MATCH;
    if (result >= PCRE2_ERROR_NOMATCH) return TN_OK;
    return tn_refuse(error, "the regex %.*s in tokenizer.json takes too long on this text; simplify it",
                     TN_QUOTED(tn_pile_text(&pattern->source)));
}

tn_status tn_pattern_next(const tn_pattern *pattern, tn_matcher *matcher, tn_slice text, tn_match *match,
                          tn_error *error) {
    const int64_t last_end = match->end;
    int64_t at = tn_max(last_end, 0);
    *match = TN_NO_MATCH;
    if (!pattern->code) {
        at = tn_find(text, at, tn_pile_text(&pattern->source));
        if (at >= 0) *match = (tn_match){at, at + pattern->source.count};
        return TN_OK;
    }
    TN_TRY(search(pattern, matcher, text, at, match, error));
    if (match->end != last_end || last_end < 0) return TN_OK;
    *match = TN_NO_MATCH; // an empty match does not count just after another match
    return at < text.bytes ? search(pattern, matcher, text, at + tn_character_bytes(text.at[at]), match, error) : TN_OK;
}

bool tn_pattern_is(const tn_pattern *pattern, const char *source, bool regex) {
    return (pattern->code != NULL) == regex && tn_spells(tn_pile_text(&pattern->source), source);
}

uint64_t tn_pattern_checksum(const tn_pattern *pattern, uint64_t sum) {
    return pattern ? tn_checksum_add(sum + !pattern->code, pattern->source.items, pattern->source.count) : sum;
}
