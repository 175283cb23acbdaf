#include "host/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <time.h>

#include "host/base/scalar.h"

// PCRE2 limits the steps of one attempt alone, and leaves some work uncounted. So attempts are made here, one position
// at a time, and processor time beyond an allowance per byte, some hundred times what real patterns use, is a debt.
enum { USUAL_STEPS = 2000, MOST_STEPS = 20000000, JIT_STACK_BYTES = 64 << 20 };
enum { ATTEMPTS_PER_AUDIT = 512, ATTEMPTS_IN_DEBT = 32 };
static const double seconds_per_byte = 20e-6, most_debt = 2;
// An interval between audits also holds the other steps' work on a long text, so that no single one may decide.
static const double most_debt_per_audit = 0.25;

struct tn_pattern {
    tn_pile source;
    pcre2_code *code; // NULL for a plain string
    pcre2_match_data *found;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack;  // NULL where there is no JIT
    int64_t attempts, bytes; // since the last audit
    double audited_at, debt;
};

// Spells Oniguruma's dialect for PCRE2, whose \s also takes U+180E, and refuses what the two read differently.
static tn_status translate(tn_slice source, tn_pile *out, tn_error *error) {
    bool in_class = false;
    for (int64_t at = 0, length; at < source.bytes; at += length) {
        const tn_slice rest = tn_between(source, at, source.bytes);
        length = *rest.at == '\\' && rest.bytes > 1 ? 2 : 1;
        tn_slice part = {rest.at, length};
        if ((length == 2 && strchr("wWbBhH", rest.at[1])) ||
            (in_class && (*rest.at == '[' || tn_starts_with(rest, tn_slice_of("&&")))))
            return tn_refuse(error, "\"%.*s\" in the regex %.*s is not implemented", (int)tn_min(rest.bytes, 2),
                             rest.at, TN_QUOTED(source));
        if (*rest.at == '[' || *rest.at == ']') in_class = *rest.at == '[';
        if (tn_spells(part, "\\s")) part = tn_slice_of("\\p{White_Space}");
        if (tn_spells(part, "\\S")) part = tn_slice_of("\\P{White_Space}");
        TN_TRY(tn_pile_write(out, part, error));
    }
    return TN_OK;
}

static tn_status compile(tn_pattern *pattern, tn_slice translated, tn_error *error) {
    const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_ANCHORED | PCRE2_NEVER_BACKSLASH_C;
    int cause;
    pattern->code =
        pcre2_compile((PCRE2_SPTR)translated.at, (size_t)translated.bytes, options, &cause, &(size_t){0}, NULL);
    if (!pattern->code) {
        PCRE2_UCHAR message[256];
        pcre2_get_error_message(cause, message, sizeof message);
        return tn_refuse(error, "the regex %.*s cannot be used: %s", TN_QUOTED(tn_pile_text(&pattern->source)),
                         (const char *)message);
    }
    pattern->found = pcre2_match_data_create(1, NULL);
    pattern->limits = pcre2_match_context_create(NULL);
    if (!pattern->found || !pattern->limits) return tn_fail(error, "out of memory");
    pcre2_set_heap_limit(pattern->limits, JIT_STACK_BYTES / 1024);
    if (pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0)
        pattern->stack = pcre2_jit_stack_create(32 << 10, JIT_STACK_BYTES, NULL);
    if (pattern->stack) pcre2_jit_stack_assign(pattern->limits, NULL, pattern->stack);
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
    pcre2_jit_stack_free(pattern->stack);
    pcre2_match_context_free(pattern->limits);
    pcre2_match_data_free(pattern->found);
    pcre2_code_free(pattern->code);
    free(pattern->source.items);
    free(pattern);
}

void tn_pattern_resume(tn_pattern *pattern) { pattern->audited_at = 0; }

// Whether the debt is bearable.
static bool audit(tn_pattern *pattern) {
    struct timespec clock = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &clock);
    const double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    const double spent = pattern->audited_at > 0 ? fmin(now - pattern->audited_at, most_debt_per_audit) : 0;
    pattern->debt = fmax(0, pattern->debt + spent - seconds_per_byte * (double)pattern->bytes);
    pattern->audited_at = now;
    pattern->attempts = pattern->bytes = 0;
    return pattern->debt <= most_debt;
}

static int run(tn_pattern *pattern, tn_slice text, int64_t at, int64_t steps) {
    pcre2_set_match_limit(pattern->limits, (uint32_t)tn_min(steps, INT32_MAX));
    return (pattern->stack ? pcre2_jit_match : pcre2_match)(pattern->code, (PCRE2_SPTR)text.at, (size_t)text.bytes,
                                                            (size_t)at, PCRE2_NO_UTF_CHECK, pattern->found,
                                                            pattern->limits);
}

// Gives the end of a match that starts just at `at`, or -1.
static tn_status attempt(tn_pattern *pattern, tn_slice text, int64_t at, int64_t *end, tn_error *error) {
    int result = run(pattern, text, at, USUAL_STEPS);
    const bool slow = result == PCRE2_ERROR_MATCHLIMIT;
    if (slow && audit(pattern)) result = run(pattern, text, at, MOST_STEPS + 4 * (text.bytes - at));
    *end = result >= 0 ? (int64_t)pcre2_get_ovector_pointer(pattern->found)[1] : -1;
    pattern->bytes += tn_max(*end - at, 1);
    const bool due = slow || ++pattern->attempts >= (pattern->debt > 0 ? ATTEMPTS_IN_DEBT : ATTEMPTS_PER_AUDIT);
    if (result >= PCRE2_ERROR_NOMATCH && (!due || audit(pattern))) return TN_OK;
    return tn_refuse(error, "the regex %.*s in tokenizer.json takes too long on this text; simplify it",
                     TN_QUOTED(tn_pile_text(&pattern->source)));
}

tn_status tn_pattern_next(tn_pattern *pattern, tn_slice text, tn_match *match, tn_error *error) {
    const int64_t last_end = match->end;
    int64_t at = tn_max(last_end, 0), end;
    *match = TN_NO_MATCH;
    if (!pattern->code) {
        at = tn_find(text, at, tn_pile_text(&pattern->source));
        if (at >= 0) *match = (tn_match){at, at + pattern->source.count};
        return TN_OK;
    }
    for (; at <= text.bytes; at += at < text.bytes ? tn_character_bytes(text.at[at]) : 1) {
        TN_TRY(attempt(pattern, text, at, &end, error));
        if (end < at || end == last_end) continue; // an empty match does not count just after another match
        *match = (tn_match){at, end};
        break;
    }
    return TN_OK;
}
