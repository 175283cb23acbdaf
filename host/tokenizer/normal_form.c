#include <stdlib.h>
#include <utf8proc.h>

#include "host/tokenizer/steps.h"

enum { NO_CLASS = 256 };

static int next_class(tn_slice text, int64_t *at) {
    return utf8proc_get_property(tn_next_character(text, at))->combining_class;
}

// utf8proc orders a row of combining marks in quadratic time unless they are in order, so they come a class at a time.
static tn_status order_marks(tn_slice text, tn_pile *out, tn_error *error) {
    for (int64_t start = 0, end = 0; start < text.bytes; start = end) {
        for (int class = 0, next = NO_CLASS; class != NO_CLASS; class = next, next = NO_CLASS)
            for (int64_t at = end = start; at < text.bytes; end = at) {
                const int own = next_class(text, &at);
                if (!own && end > start) break;
                if (own == class) TN_TRY(tn_pile_write(out, tn_between(text, end, at), error));
                if (own > class && own < next) next = own;
            }
    }
    return TN_OK;
}

static tn_status add_run(tn_slice run, utf8proc_option_t form, tn_pile *out, tn_error *error) {
    const int64_t start = out->count;
    TN_TRY(order_marks(run, out, error));
    uint8_t *normal = NULL;
    const int64_t bytes = utf8proc_map((uint8_t *)out->items + start, run.bytes, &normal, form);
    out->count = start;
    const tn_status status =
        bytes < 0 ? tn_fail(error, "%s", utf8proc_errmsg(bytes)) : tn_pile_add(out, normal, bytes, 1, error);
    free(normal);
    return status;
}

// ASCII never changes, and is most of most texts, so it is only copied.
tn_status tn_normal_form(tn_slice text, bool compose, bool compatible, tn_pile *out, tn_error *error) {
    const utf8proc_option_t form =
        UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0);
    for (int64_t at = 0, end = 0; at < text.bytes; at = end) {
        while (end < text.bytes && (uint8_t)text.at[end] < 0x80) end++;
        // The last ASCII character may take an accent from what follows.
        const int64_t start = end - (end > at && end < text.bytes);
        while (end < text.bytes && (uint8_t)text.at[end] >= 0x80) end++;
        TN_TRY(tn_pile_write(out, tn_between(text, at, start), error));
        if (start < end) TN_TRY(add_run(tn_between(text, start, end), form, out, error));
    }
    return TN_OK;
}
