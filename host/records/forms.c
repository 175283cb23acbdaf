#include "host/records/forms.h"

#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/records/chats.h"
#include "host/records/completions.h"
#include "host/records/fields.h"
#include "host/records/labelled.h"

static tn_status read_text(tn_parsed_record *record, tn_document *document) {
    if (record->recipe->task) return tn_read_unlabelled_text(record, document);
    if (record->columns_found && tn_field_of(record->fields, "text_pair"))
        return tn_record_refuse(record, "\"text_pair\" is for a classifier or a masked language model");
    return tn_document_encode(record, document, tn_json_text(record->fields, "text"),
                              TN_ADD_SPECIAL_TOKENS | TN_ADD_END, &document->rows->ids);
}

static tn_status read_messages(tn_parsed_record *record, tn_document *document) {
    return tn_chat_row(record, tn_chat_messages(record, "messages"), document, document->rows);
}

static tn_status read_sharegpt(tn_parsed_record *record, tn_document *document) {
    return tn_chat_row(record, tn_chat_from_sharegpt(record), document, document->rows);
}

static tn_status read_alpaca(tn_parsed_record *record, tn_document *document) {
    return tn_chat_row(record, tn_chat_from_alpaca(record), document, document->rows);
}

// The first that fits wins. Published sets often keep a bare `prompt` beside other fields, so it decides nothing.
static const struct form {
    const char *needs[2];
    const char *fields; // all that it reads
    tn_field_owner owner;
    tn_status (*read)(tn_parsed_record *record, tn_document *document);
} forms[] = {
    {{"input_ids"},
     "input_ids|labels|label|attention_mask|token_type_ids|completion_mask|assistant_masks|loss_mask",
     TN_OF_A_TEXT,
     tn_read_ids},
    {{"messages"}, "messages|" TN_CHAT_FIELDS, TN_OF_AN_ANSWER, read_messages},
    {{"completion"}, "prompt|completion|" TN_CHAT_FIELDS, TN_OF_AN_ANSWER, tn_read_completion},
    {{"label", "text"}, "text|text_pair|label", TN_OF_A_TEXT, tn_read_labelled_text},
    {{"labels", "text"}, "text|text_pair|labels", TN_OF_A_TEXT, tn_read_labelled_text},
    {{"text"}, "text|text_pair", TN_OF_A_TEXT, read_text},
    {{"chosen", "rejected"}, "prompt|chosen|rejected|" TN_CHAT_FIELDS, TN_OF_AN_ANSWER, tn_read_pair},
    {{"conversations"}, "conversations|system|" TN_CHAT_FIELDS, TN_OF_AN_ANSWER, read_sharegpt},
    {{"output", "instruction"},
     "instruction|input|output|system|history|" TN_CHAT_FIELDS,
     TN_OF_AN_ANSWER,
     read_alpaca},
    {{"ner_tags", "tokens"}, "tokens|ner_tags", TN_OF_A_TEXT, tn_read_tagged_words},
    {{"tokens"}, "tokens", TN_OF_A_TEXT, tn_read_tagged_words},
};
// The one form of a run that generates its completions. A label is then for a reward to read.
static const struct form prompt_form = {{"prompt"}, "prompt|label|" TN_CHAT_FIELDS, TN_OF_AN_ANSWER, tn_read_prompt};
#define FORMS_END (forms + TN_COUNT(forms))

tn_status tn_forms_check_columns(const tn_list *columns, tn_error *error) {
    for (int64_t i = 0; i < columns->count; i++) {
        tn_guess guess = {.word = columns->keys[i]};
        bool known = false;
        for (const struct form *form = forms; form < FORMS_END; form++) {
            known |= tn_word_in(guess.word, form->fields);
            tn_guess_offer_list(&guess, form->fields);
        }
        if (!known || i >= 64)
            return tn_refuse(error,
                             "columns: no form of record has a field \"%.60s\"%s; the file's own name goes on the "
                             "right, as in {prompt: question}",
                             guess.word, guess.hint);
    }
    return TN_OK;
}

// Fields that mean nothing to the model's task are just other columns. To a language model, a label of true or false is
// a judgement on the text, and no class.
static bool suits_task(const tn_parsed_record *record, const char *name, const json_t *value) {
    const tn_recipe *recipe = record->recipe;
    const bool of_sequences = tn_recipe_is_for(recipe, TN_SEQUENCE_CLASSIFICATION),
               of_tokens = tn_recipe_is_for(recipe, TN_TOKEN_CLASSIFICATION);
    if (strcmp(name, "label") == 0)
        return of_sequences || (recipe->classifies && !recipe->task && !json_is_boolean(value));
    if (strcmp(name, "labels") == 0) return of_sequences;
    if (strcmp(name, "text") == 0)
        return json_is_string(value) && !(of_tokens && tn_field_of(record->fields, "tokens"));
    return strcmp(name, "tokens") != 0 || of_tokens || tn_field_of(record->fields, "ner_tags");
}

// An empty cell counts only if nothing else does.
static bool has(const tn_parsed_record *record, const char *name, bool empty_cells) {
    const json_t *value = tn_field_of(record->fields, name);
    if (!value || !suits_task(record, name, value)) return false;
    if (strcmp(name, "input_ids") == 0) return !tn_field_is_empty(value);
    if (!record->untyped || json_string_length(value)) return true;
    return empty_cells && !tn_word_in(name, "label|labels");
}

static bool fits(const tn_parsed_record *record, const struct form *form, bool empty_cells) {
    return has(record, form->needs[0], empty_cells) && (!form->needs[1] || has(record, form->needs[1], empty_cells));
}

static bool reads_columns(const tn_parsed_record *record, const struct form *form) {
    const tn_list *columns = &record->recipe->options.columns;
    for (int64_t i = 0; i < columns->count; i++)
        if (record->columns_found >> i & 1 && !tn_word_in(columns->keys[i], form->fields)) return false;
    return true;
}

// The fields that the user has named choose the form.
static const struct form *form_of(const tn_parsed_record *record) {
    if (record->recipe->prompts) return &prompt_form;
    for (int empty_cells = 0; empty_cells < 2; empty_cells++)
        for (const struct form *form = forms; form < FORMS_END; form++)
            if (fits(record, form, empty_cells) && reads_columns(record, form)) return form;
    return NULL;
}

static void truncate_rows(tn_document *document, int64_t most) {
    bool targeted = document->kind == TN_LABELLED || document->kind == TN_UNLABELLED || document->kind == TN_PROMPT;
    document->typed = tn_max(document->typed - tn_max(document->rows->ids.count - most, 0), 0);
    tn_note_on(document, TN_NOTE_TYPES, document->typed);
    for (tn_row *row = document->rows; row < document->rows + tn_rows_of(document->kind); row++) {
        tn_note_on(document, TN_NOTE_TRUNCATED, row->ids.count > most);
        row->ids.count = tn_min(row->ids.count, most);
        for (int64_t at = document->kind != TN_TAGGED; at < row->ids.count && !targeted; at++)
            targeted = tn_row_target(row, at) != TN_IGNORED_LABEL;
    }
    tn_note_on(document, TN_NOTE_UNTARGETED, !targeted);
}

tn_status tn_forms_read(tn_parsed_record *record, tn_document *document) {
    const struct form *form = form_of(record);
    if (!form) return tn_fields_refuse_formless(record);
    for (const struct form *other = form + 1; form != &prompt_form && other < FORMS_END && !record->columns_found;
         other++)
        tn_note_on(document, TN_NOTE_OTHER_FORM,
                   fits(record, other, false) && !tn_word_in(other->needs[0], form->fields));
    document->decided_by = form->needs[0];
    TN_TRY(tn_fields_check(record, record->fields, form->owner, form->fields));
    TN_TRY(form->read(record, document));
    document->columns_found = record->columns_found;
    tn_note_on(document, TN_NOTE_MENDED, record->mended);
    truncate_rows(document, record->recipe->options.seq_len);
    return TN_OK;
}

static tn_status teach(const tn_parsed_record *record, const json_t *value) {
    const tn_text text = tn_record_text(record, tn_json_slice(value));
    return text.bytes ? tn_tokenizer_learn(record->recipe->tokenizer, &text, record->error) : TN_OK;
}

tn_status tn_forms_teach(tn_parsed_record *record) {
    const struct form *form = form_of(record);
    const bool pair = form && form->read == tn_read_pair, tagged = form && form->read == tn_read_tagged_words;
    const char *const names[] = {"text", "text_pair", "prompt", "completion", pair ? "chosen" : NULL, "rejected", NULL};
    for (const char *const *name = names; *name; name++) TN_TRY(teach(record, tn_field_of(record->fields, *name)));
    const json_t *words = tagged ? tn_record_list(record, record->fields, "tokens") : NULL;
    for (size_t i = 0; i < json_array_size(words); i++) TN_TRY(teach(record, json_array_get(words, i)));
    return record->error->status;
}
