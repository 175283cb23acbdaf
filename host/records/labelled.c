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

// Batches get padding of their own. *first is how many tokens are dropped at the start.
static tn_status drop_padding(tn_parsed_record *record, tn_row *row, int64_t *first) {
    tn_ids mask = {0};
    tn_status status = read_list(record, "attention_mask", row->ids.count, &mask);
    int64_t kept = 0;
    for (int64_t i = 0; status == TN_OK && i < mask.count; i++) {
        if (!mask.items[i]) continue;
        if (mask.items[i] != 1 || (kept && !mask.items[i - 1]))
            status = tn_record_refuse(record, "\"attention_mask\" must be a run of ones, with zeros only at its ends");
        if (!kept) *first = i;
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

// The record has `all` of them, and the row's start at `first`.
static tn_status read_types(tn_parsed_record *record, int64_t all, int64_t first, tn_document *document) {
    tn_ids types = {0};
    tn_status status = read_list(record, "token_type_ids", all, &types);
    for (int64_t i = first; status == TN_OK && i < first + document->rows->ids.count; i++) {
        if (types.items[i] > 1 || (document->typed && !types.items[i]))
            status = tn_record_refuse(
                record, "\"token_type_ids\" must be zeros and then ones; for others, use the dataset `arrays`");
        document->typed += types.items[i];
    }
    free(types.items);
    return status;
}

// A cell of a table may spell a number.
static tn_status add_label(tn_parsed_record *record, const char *name, json_t *value, bool in_cell,
                           tn_document *document) {
    const tn_node cell = {TN_NODE_SCALAR, .text = in_cell ? json_string_value(value) : NULL};
    double label = json_is_true(value) ? 1 : json_number_value(value);
    if (json_is_number(value) || (json_is_boolean(value) && record->recipe->task) ||
        (cell.text && tn_node_number(&cell, &label) && isfinite(label))) {
        tn_note_on(document, TN_NOTE_NUMBER, true);
        tn_note_on(document, TN_NOTE_REAL, json_is_real(value) || (cell.text && strpbrk(cell.text, ".eE")));
        tn_note_on(document, TN_NOTE_NEGATIVE, label < 0);
        return tn_pile_add(&document->labels, &label, 1, sizeof label, record->error);
    }
    if (cell.text && *tn_node_comma_advice(&cell))
        return tn_record_refuse(record, "the label is %.40s" TN_COMMA_ADVICE, cell.text);
    if (!is_name(value) || (cell.text && *cell.text == '['))
        return tn_record_refuse(record,
                                "\"%s\" must be one name or number%s; to train without it, set the dataset's "
                                "ignore_fields: [%s]",
                                name, record->recipe->task ? ", or a list of them" : "", name);
    tn_note_on(document, TN_NOTE_NAME, true);
    if (!document->names) document->names = json_array();
    if (json_array_append(document->names, value) != 0) return tn_fail(record->error, "out of memory");
    return tn_pile_add(&document->labels, &(double){0}, 1, sizeof label, record->error);
}

static bool is_list(const json_t *value) {
    return json_is_array(value) || tn_starts_with(tn_json_slice(value), tn_slice_of("["));
}

static tn_status read_label(tn_parsed_record *record, const char *name, tn_document *document) {
    json_t *value = tn_field_of(record->fields, name);
    document->kind = TN_LABELLED;
    if (!record->recipe->task || !(json_is_array(value) || (record->untyped && is_list(value))))
        return add_label(record, name, value, record->untyped, document);
    if (!(value = tn_record_list(record, record->fields, name))) return tn_failure(record->error);
    tn_note_on(document, TN_NOTE_LIST, true);
    for (size_t i = 0; i < json_array_size(value); i++)
        TN_TRY(add_label(record, name, json_array_get(value, i), false, document));
    return TN_OK;
}

// As in transformers, `labels` are not shifted, and one number in their place is a class.
static tn_status read_labels_of_ids(tn_parsed_record *record, tn_document *document) {
    const tn_recipe *recipe = record->recipe;
    const bool of_sequences = tn_recipe_is_for(recipe, TN_SEQUENCE_CLASSIFICATION);
    const json_t *given = tn_field_of(record->fields, "labels"),
                 *labels = has(record, "labels") || (of_sequences && is_list(given)) ? given : NULL;
    if (is_list(labels) && !of_sequences) {
        tn_ids targets = {0};
        const tn_status status = read_list(record, "labels", document->rows->ids.count, &targets);
        document->rows->targets = targets.items;
        document->kind = recipe->task ? TN_TAGGED : TN_NEXT_TOKENS;
        return status;
    }
    if (labels || (recipe->classifies && (has(record, "label") || is_list(tn_field_of(record->fields, "label")))))
        return read_label(record, labels ? "labels" : "label", document);
    document->kind = recipe->task ? TN_UNLABELLED : TN_NEXT_TOKENS;
    return TN_OK;
}

tn_status tn_read_ids(tn_parsed_record *record, tn_document *document) {
    tn_row *row = document->rows;
    TN_TRY(read_list(record, "input_ids", -1, &row->ids));
    TN_TRY(read_labels_of_ids(record, document));
    for (const char *const *name = (const char *[]){"completion_mask", "assistant_masks", "loss_mask", NULL}; *name;
         name++) {
        if (has(record, *name) && document->kind == TN_UNLABELLED)
            return tn_record_refuse(record, "\"%s\" needs \"labels\" for this model's task", *name);
        if (has(record, *name)) TN_TRY(apply_mask(record, *name, row));
    }
    TN_TRY(check_assumed(record, "position_ids", 1));
    const int64_t all = row->ids.count;
    int64_t first = 0;
    if (has(record, "attention_mask")) TN_TRY(drop_padding(record, row, &first));
    if (!record->recipe->task) return check_assumed(record, "token_type_ids", 0);
    return has(record, "token_type_ids") ? read_types(record, all, first, document) : TN_OK;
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

static tn_status read_two_texts(tn_parsed_record *record, const json_t *other, tn_document *document) {
    const tn_recipe *recipe = record->recipe;
    tn_ids first = {0}, second = {0};
    tn_text_pair pair = {0};
    if (!json_is_string(other)) return tn_record_refuse(record, "\"text_pair\" must be a string");
    tn_status status = tn_document_encode(record, document, tn_json_text(record->fields, "text"), 0, &first)
                           ?: tn_document_encode(record, document, tn_json_slice(other), 0, &second);
    if (status == TN_OK)
        status = tn_tokenizer_join(recipe->tokenizer, first, second, recipe->options.seq_len, &pair, record->error);
    free(first.items);
    free(second.items);
    document->rows->ids = pair.ids;
    document->typed = pair.typed;
    tn_note_on(document, TN_NOTE_TRUNCATED, pair.truncated);
    return status;
}

static tn_status read_texts(tn_parsed_record *record, tn_document *document) {
    const json_t *other = tn_field_of(record->fields, "text_pair");
    if (other) return read_two_texts(record, other, document);
    TN_TRY(tn_document_encode(record, document, tn_json_text(record->fields, "text"), TN_ADD_SPECIAL_TOKENS,
                              &document->rows->ids));
    truncate_inside(record, document);
    return TN_OK;
}

tn_status tn_read_labelled_text(tn_parsed_record *record, tn_document *document) {
    return read_label(record, document->decided_by, document) ?: read_texts(record, document);
}

tn_status tn_read_unlabelled_text(tn_parsed_record *record, tn_document *document) {
    document->kind = TN_UNLABELLED;
    return read_texts(record, document);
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
        int32_t tag = tags ? (int32_t)i : 0;
        if (!json_is_string(word) || (tags && !(document->names ? is_name(given) : read_id(given, &tag))))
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
    const bool has_tags = strcmp(document->decided_by, "ner_tags") == 0;
    json_t *tags = words && has_tags ? tn_record_list(record, record->fields, "ner_tags") : NULL;
    TN_TRY(record->error->status);
    if (tags && json_array_size(words) != json_array_size(tags))
        return tn_record_refuse(record, "there are %zu \"tokens\" and %zu \"ner_tags\"", json_array_size(words),
                                json_array_size(tags));
    tagged made = {0};
    const tn_status status = add_words(record, words, tags, document, &made);
    document->kind = tags ? TN_TAGGED : TN_UNLABELLED;
    tn_note_on(document, TN_NOTE_WORDS, true);
    document->rows[0] = (tn_row){{made.ids.items, made.ids.count}, .targets = made.tags.items};
    if (status == TN_OK) truncate_inside(record, document);
    return status;
}
