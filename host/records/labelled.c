#include "host/records/labelled.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/config/node.h"

// Whether it is a whole number from 0 up, or TN_IGNORED_LABEL. A table may have stored 5 as 5.0.
static bool read_id(const json_t *value, int32_t *id) {
    const double number = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    const bool valid = (json_is_number(value) || json_is_boolean(value)) && number == floor(number) &&
                       number < INT32_MAX && (number >= 0 || number == TN_IGNORED_LABEL);
    *id = valid ? (int32_t)number : 0;
    return valid;
}

// `count` is -1 for any. The caller frees the ids whatever the status.
static tn_status read_list(tn_parsed_record *record, const char *name, int64_t count, tn_ids *ids) {
    const json_t *list = tn_record_list(record, record->fields, name);
    if (!list) return tn_failure(record->error);
    ids->count = (int64_t)json_array_size(list);
    if (count >= 0 && ids->count != count)
        return tn_record_refuse(record, "\"%s\" has %" PRId64 " values, and \"input_ids\" has %" PRId64, name,
                                ids->count, count);
    if (!(ids->items = tn_allocate(record->error, ids->count, sizeof *ids->items))) return TN_FAILED;
    for (int64_t i = 0; i < ids->count; i++)
        if (!read_id(json_array_get(list, (size_t)i), &ids->items[i]) ||
            (ids->items[i] < 0 && strcmp(name, "labels") != 0))
            return tn_record_refuse(record, "value %" PRId64 " of \"%s\" is not a whole number from 0 up", i + 1, name);
    return TN_OK;
}

static bool has(const tn_parsed_record *record, const char *name) {
    const json_t *value = tn_field_of(record->fields, name);
    return value && !tn_field_is_empty(value);
}

static tn_status apply_mask(tn_parsed_record *record, const char *name, tn_row *row) {
    tn_ids mask = {0};
    const tn_status status = read_list(record, name, row->ids.count, &mask) ?: tn_row_give_targets(row, record->error);
    for (int64_t i = 0; status == TN_OK && i < mask.count; i++)
        if (!mask.items[i]) row->targets[i] = TN_IGNORED_LABEL;
    free(mask.items);
    return status;
}

// Batches get padding of their own.
static tn_status drop_padding(tn_parsed_record *record, tn_row *row) {
    tn_ids mask = {0};
    tn_status status = read_list(record, "attention_mask", row->ids.count, &mask);
    int64_t kept = 0;
    for (int64_t i = 0; status == TN_OK && i < mask.count; i++) {
        if (!mask.items[i]) continue;
        if (mask.items[i] != 1 || (kept && !mask.items[i - 1]))
            status = tn_record_refuse(record, "\"attention_mask\" must be a run of ones, with zeros only at its ends");
        if (row->targets) row->targets[kept] = row->targets[i];
        row->ids.items[kept++] = row->ids.items[i];
    }
    row->ids.count = kept;
    free(mask.items);
    return status;
}

// Inputs that the batch has no field for must have the values that the model assumes.
static tn_status check_assumed(tn_parsed_record *record, const char *name, int32_t step) {
    tn_ids given = {0};
    tn_status status = has(record, name) ? read_list(record, name, -1, &given) : TN_OK;
    for (int64_t i = 0; status == TN_OK && i < given.count; i++)
        if (given.items[i] != i * step)
            status = tn_record_refuse(record,
                                      "\"%s\" other than 0, %d, %d, ... are not implemented; to train without "
                                      "them, set the dataset's ignore_fields: [%s]",
                                      name, step, 2 * step, name);
    free(given.items);
    return status;
}

static bool is_name(const json_t *value) {
    return json_string_length(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static tn_status read_label(tn_parsed_record *record, const char *name, tn_document *document) {
    json_t *value = tn_field_of(record->fields, name);
    const tn_node cell = {TN_NODE_SCALAR, .text = record->untyped ? json_string_value(value) : NULL};
    document->kind = TN_LABELLED;
    document->label = json_number_value(value);
    if (json_is_number(value) || (cell.text && tn_node_number(&cell, &document->label) && isfinite(document->label))) {
        tn_note_on(document, TN_NOTE_NUMBER, true);
        tn_note_on(document, TN_NOTE_REAL, json_is_real(value) || (cell.text && strpbrk(cell.text, ".eE")));
        tn_note_on(document, TN_NOTE_NEGATIVE, document->label < 0);
        return TN_OK;
    }
    if (cell.text && *tn_node_comma_advice(&cell))
        return tn_record_refuse(record, "the label is %.40s" TN_COMMA_ADVICE, cell.text);
    if (!is_name(value) || (cell.text && *cell.text == '['))
        return tn_record_refuse(record,
                                "\"%s\" must be one name or number; to train without it, set the dataset's "
                                "ignore_fields: [%s]",
                                name, name);
    document->label = 0;
    tn_note_on(document, TN_NOTE_NAME, true);
    return (document->names = json_pack("[O]", value)) ? TN_OK : tn_fail(record->error, "out of memory");
}

// As in transformers, `labels` are not shifted, and one number in their place is a class.
tn_status tn_read_ids(tn_parsed_record *record, tn_document *document) {
    tn_row *row = document->rows;
    const json_t *labels = has(record, "labels") ? tn_field_of(record->fields, "labels") : NULL;
    TN_TRY(read_list(record, "input_ids", -1, &row->ids));
    if (json_is_array(labels) || tn_starts_with(tn_json_slice(labels), tn_slice_of("["))) {
        tn_ids targets = {0};
        const tn_status status = read_list(record, "labels", row->ids.count, &targets);
        row->targets = targets.items;
        TN_TRY(status);
    } else if (labels || (record->recipe->classifies && has(record, "label"))) {
        TN_TRY(read_label(record, labels ? "labels" : "label", document));
    }
    for (const char *const *name = (const char *[]){"completion_mask", "assistant_masks", "loss_mask", NULL}; *name;
         name++)
        if (has(record, *name)) TN_TRY(apply_mask(record, *name, row));
    TN_TRY(check_assumed(record, "position_ids", 1));
    TN_TRY(check_assumed(record, "token_type_ids", 0));
    return has(record, "attention_mask") ? drop_padding(record, row) : TN_OK;
}

// As a classifier's tokenizer truncates: the tokens that it puts after a text stay.
static void truncate_inside(const tn_parsed_record *record, tn_document *document) {
    tn_row *row = document->rows;
    const int64_t most = record->recipe->options.seq_len, dropped = row->ids.count - most;
    if (dropped <= 0 || !row->ids.items) return;
    for (int64_t at = tn_max(most - tn_tokenizer_after(record->recipe->tokenizer).count, 0); at < most; at++) {
        row->ids.items[at] = row->ids.items[at + dropped];
        if (row->targets) row->targets[at] = row->targets[at + dropped];
    }
    row->ids.count = most;
    tn_note_on(document, TN_NOTE_TRUNCATED, true);
}

tn_status tn_read_labelled_text(tn_parsed_record *record, tn_document *document) {
    TN_TRY(read_label(record, "label", document));
    TN_TRY(tn_document_encode(record, document, tn_json_text(record->fields, "text"), TN_ADD_SPECIAL_TOKENS,
                              &document->rows->ids));
    truncate_inside(record, document);
    return TN_OK;
}

typedef struct tagged {
    tn_pile ids, tags;
} tagged;

static tn_status add_pieces(tagged *to, tn_ids pieces, int32_t tag, tn_error *error) {
    for (int64_t i = 0; i < pieces.count; i++) {
        TN_TRY(tn_pile_add(&to->ids, &pieces.items[i], 1, sizeof(int32_t), error));
        TN_TRY(tn_pile_add(&to->tags, &(int32_t){i ? TN_IGNORED_LABEL : tag}, 1, sizeof(int32_t), error));
    }
    return TN_OK;
}

// Each word is tokenized by itself, as with transformers' is_split_into_words.
static tn_status add_words(tn_parsed_record *record, const json_t *words, json_t *tags, tn_document *document,
                           tagged *to) {
    TN_TRY(tn_record_needs_tokenizer(record, document));
    TN_TRY(add_pieces(to, tn_tokenizer_before(record->recipe->tokenizer), TN_IGNORED_LABEL, record->error));
    if (json_is_string(json_array_get(tags, 0))) document->names = json_incref(tags);
    tn_note_on(document, document->names ? TN_NOTE_NAME : TN_NOTE_NUMBER, json_array_size(tags));
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i), *given = json_array_get(tags, i);
        int32_t tag = (int32_t)i;
        if (!json_is_string(word) || !(document->names ? is_name(given) : read_id(given, &tag)))
            return tn_record_refuse(record,
                                    "word %zu must be a string, and its tag a name, or a whole number from 0 "
                                    "up, as the first is",
                                    i + 1);
        tn_ids pieces;
        TN_TRY(tn_document_encode(record, document, tn_json_slice(word), 0, &pieces));
        const tn_status status = add_pieces(to, pieces, tag, record->error);
        free(pieces.items);
        TN_TRY(status);
    }
    return add_pieces(to, tn_tokenizer_after(record->recipe->tokenizer), TN_IGNORED_LABEL, record->error);
}

tn_status tn_read_tagged_words(tn_parsed_record *record, tn_document *document) {
    json_t *words = tn_record_list(record, record->fields, "tokens");
    json_t *tags = words ? tn_record_list(record, record->fields, "ner_tags") : NULL;
    if (!tags) return tn_failure(record->error);
    if (json_array_size(words) != json_array_size(tags))
        return tn_record_refuse(record, "there are %zu \"tokens\" and %zu \"ner_tags\"", json_array_size(words),
                                json_array_size(tags));
    tagged made = {0};
    const tn_status status = add_words(record, words, tags, document, &made);
    document->kind = TN_TAGGED;
    document->rows[0] = (tn_row){{made.ids.items, made.ids.count}, .targets = made.tags.items};
    if (status == TN_OK) truncate_inside(record, document);
    return status;
}
