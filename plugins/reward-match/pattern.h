// Regular expressions for the rewards that search completions. They read as Python's do, in Unicode.
#ifndef REWARD_PATTERN_H
#define REWARD_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <tenter/plugin.h>

// All zero is none, which matches any text whole.
typedef struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
} pattern;

typedef struct span {
    const char *start, *end; // NULL if there is none
} span;

// `source` is the value of the option `name`, or NULL.
static inline tn_status pattern_compile(tn_instance *self, pattern *it, const char *name, const char *source) {
    int problem;
    PCRE2_SIZE place;
    PCRE2_UCHAR message[128];
    if (!source) return TN_OK;
    it->code = pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF,
                             &problem, &place, NULL);
    if (it->code)
        return (it->match = pcre2_match_data_create_from_pattern(it->code, NULL))
                   ? TN_OK
                   : self->host->fail(self, TN_FAILED, "out of memory");
    pcre2_get_error_message(problem, message, sizeof message);
    return self->host->fail(self, TN_BAD_INPUT, "%s is no regular expression: %s, at byte %zu", name, message, place);
}

static inline void pattern_free(pattern *it) {
    pcre2_match_data_free(it->match);
    pcre2_code_free(it->code);
}

// The last match in the text, or its first group if the pattern has one that took part.
static inline span pattern_find(tn_instance *self, const pattern *it, const char *text) {
    const size_t length = strlen(text);
    if (!it->code) return (span){text, text + length};
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(it->match);
    span last = {0};
    int found;
    for (size_t at = 0; (found = pcre2_match(it->code, (PCRE2_SPTR)text, length, at, last.start ? PCRE2_NOTEMPTY : 0,
                                             it->match, NULL)) > 0;
         at = ends[1]) {
        const int group = found > 1 && ends[2] != PCRE2_UNSET ? 2 : 0;
        last = (span){text + ends[group], text + ends[group + 1]};
    }
    if (found != PCRE2_ERROR_NOMATCH)
        self->host->fail(self, TN_BAD_INPUT, "the pattern takes too many steps on a text; make it simpler");
    return last;
}

#endif
