#include "host/plan/sample.h"

#include "host/base/console.h"
#include "host/engine/values.h"

#include <inttypes.h>

enum { SHOWN_VALUES = 12, SHOWN_TOKENS = 1024 };

static tn_status print_field(tn_engine *engine, const tn_field *field) {
    const double *values = tn_read(engine, field->tensor, TN_F64);
    const int64_t count = field->tensor->count / field->tensor->shape[0];
    char text[SHOWN_VALUES * 32] = "";
    if (!values) return tn_failure(engine->error);
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        low = fmin(low, values[i]);
        high = fmax(high, values[i]);
        if (i < SHOWN_VALUES)
            snprintf(text + strlen(text), sizeof text - strlen(text), " %.*g",
                     tn_dtype_is_float(field->tensor->dtype) ? 3 : 15, values[i]);
    }
    if (count > SHOWN_VALUES)
        snprintf(text + strlen(text), sizeof text - strlen(text), " ... (from %.6g to %.6g)", low, high);
    tn_print(stdout, "%-16s %-14s%s", field->name,
             tn_describe_shape(field->tensor->rank - 1, field->tensor->shape + 1).text, text);
    return TN_OK;
}

// A token is a target if the one before it has it as its label or, unless they are `shifted`, if it has a label.
static tn_status print_text(const tn_tokenizer *tokenizer, const int32_t *ids, const int32_t *labels, int64_t length,
                            bool shifted, tn_error *error) {
    tn_decoder *decoder = tn_decoder_new(tokenizer, false, error);
    const int64_t count = tn_min(length + (shifted && labels[length - 1] != TN_IGNORED_LABEL), SHOWN_TOKENS);
    bool marking = false;
    printf("\nAs text, with %s in [[ ]]:\n", shifted ? "what it is taught to predict" : "the tokens that have a label");
    for (int64_t i = 0; decoder && i <= count && error->status == TN_OK; i++) {
        const bool target = i >= shifted && i < count && labels[i - shifted] != TN_IGNORED_LABEL;
        int64_t bytes = 0;
        if (target != marking) fputs((marking = target) ? "[[" : "]]", stdout);
        const char *part = i == count ? tn_decoder_finish(decoder, &bytes, error)
                                      : tn_decoder_add(decoder, i < length ? ids[i] : labels[i - 1], &bytes, error);
        if (part) tn_print_text(stdout, part, bytes);
    }
    puts(length > SHOWN_TOKENS ? " ..." : "");
    tn_decoder_free(decoder);
    return error->status;
}

tn_status tn_print_sample(tn_engine *engine, const tn_tokenizer *tokenizer, const tn_batch *batch, bool shifted) {
    tn_tensor *ids = tn_batch_field(batch, "input_ids"), *labels = tn_batch_field(batch, "labels");
    printf("\n# The first sample as it is trained on: number %" PRId64 "%s\n", tn_batch_id(batch, 0),
           shifted ? ", with its labels shifted" : "");
    for (int64_t i = 0; i < batch->field_count; i++) TN_TRY(print_field(engine, &batch->fields[i]));
    if (!tokenizer || !ids || !labels || ids->count != labels->count) return TN_OK;
    const int64_t *lengths = tn_sequence_lengths(engine, batch);
    const int32_t *tokens = tn_read(engine, ids, TN_I32), *targets = tn_read(engine, labels, TN_I32);
    if (!lengths || !tokens || !targets) return tn_failure(engine->error);
    for (int64_t at = 0; at < ids->count / ids->shape[0]; at += tn_width(ids))
        TN_TRY(print_text(tokenizer, tokens + at, targets + at, *lengths++, shifted, engine->error));
    return TN_OK;
}
