#include "host/records/completions.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/formats/json.h"
#include "host/records/chats.h"
#include "host/records/fields.h"

static const char *const sides[] = {"chosen", "rejected"};

// A completion may be JSON itself, so a cell holds messages only if it starts with one of their keys.
static bool is_chat(const tn_parsed_record *record, const char *name) {
    const json_t *value = tn_field_of(record->fields, name);
    char key[16] = "";
    if (record->untyped) sscanf(tn_json_slice(value).at, " [ { %*1[\"']%15[a-z]", key);
    return json_is_array(value) || (*key && tn_word_in(key, "role|content|from"));
}

// Text beside messages stands for one message.
static json_t *messages_in(tn_parsed_record *record, const char *name, const char *role) {
    if (record->error->status != TN_OK) return NULL;
    return is_chat(record, name) ? tn_chat_messages(record, name)
                                 : tn_chat_of(record, role, tn_field_of(record->fields, name));
}

// The two are tokenized as one text, which is how the model meets them. A token that spans both is a target.
static tn_status text_row(tn_parsed_record *record, tn_slice prompt, tn_slice completion, tn_document *document,
                          tn_row *row) {
    TN_TRY(tn_fields_check(record, record->fields, TN_OF_AN_ANSWER, NULL));
    tn_pile joined = {0};
    tn_status status =
        tn_pile_write(&joined, prompt, record->error) ?: tn_pile_write(&joined, completion, record->error);
    if (status == TN_OK)
        status =
            tn_document_encode(record, document, tn_pile_text(&joined), TN_ADD_SPECIAL_TOKENS | TN_ADD_END, &row->ids);
    free(joined.items);
    tn_ids alone;
    TN_TRY(status ?: tn_document_encode(record, document, prompt, TN_ADD_SPECIAL_TOKENS, &alone));
    return tn_row_mask_prompt(row, alone, record->error);
}

tn_status tn_read_completion(tn_parsed_record *record, tn_document *document) {
    const json_t *prompt = tn_field_of(record->fields, "prompt"),
                 *completion = tn_field_of(record->fields, "completion");
    if (is_chat(record, "prompt") || is_chat(record, "completion")) {
        json_t *asked = messages_in(record, "prompt", "user"), *answer = messages_in(record, "completion", "assistant");
        if (json_equal(json_array_get(asked, 0), json_array_get(answer, 0)))
            return tn_record_refuse(record, "the completion repeats the prompt, so it is a whole chat; name it "
                                            "\"messages\" in the dataset's columns");
        return tn_chat_completion_row(record, asked, answer, document, document->rows);
    }
    if (!json_is_string(prompt) || !json_is_string(completion))
        return tn_record_refuse(record, "\"prompt\" and \"completion\" must both be strings, or lists of messages");
    return text_row(record, tn_json_slice(prompt), tn_json_slice(completion), document, document->rows);
}

// Without a prompt, such a field would be left out, and the answers would answer nothing.
static tn_status refuse_lost_prompt(const tn_parsed_record *record) {
    static const char *const names[] = {"question", "instruction", "input", "query", "conversations"};
    for (int64_t i = 0; i < TN_COUNT(names); i++) {
        const json_t *value = tn_field_of(record->fields, names[i]);
        if (value && !tn_field_is_empty(value))
            return tn_record_refuse(record,
                                    "this pair has \"%s\" and no \"prompt\"; set the dataset's columns: "
                                    "{prompt: %s}, or ignore_fields: [%s]",
                                    names[i], names[i], names[i]);
    }
    return TN_OK;
}

// In whole characters, less a space at the end, which belongs to the next word. Each text keeps one at least.
static int64_t shared_start(tn_slice a, tn_slice b) {
    const int64_t shorter = tn_min(a.bytes, b.bytes);
    int64_t at = 0;
    while (at < shorter && a.at[at] == b.at[at]) at++;
    const bool parted = at < shorter;
    if (!parted && at) at--;
    while (at && (a.at[at] & 0xc0) == 0x80) at--;
    return at - (parted && at && a.at[at - 1] == ' ');
}

static tn_status read_text_pair(tn_parsed_record *record, const json_t *prompt, tn_document *document) {
    const json_t *given[] = {tn_field_of(record->fields, sides[0]), tn_field_of(record->fields, sides[1])};
    if (!json_is_string(given[0]) || !json_is_string(given[1]) || (prompt && !json_is_string(prompt)))
        return tn_record_refuse(record,
                                "\"prompt\", \"chosen\" and \"rejected\" must be strings, or lists of messages");
    if (!prompt) TN_TRY(refuse_lost_prompt(record));
    const int64_t shared = prompt ? 0 : shared_start(tn_json_slice(given[0]), tn_json_slice(given[1]));
    for (int side = 0; side < 2; side++) {
        const tn_slice text = tn_json_slice(given[side]);
        TN_TRY(text_row(record, prompt ? tn_json_slice(prompt) : tn_between(text, 0, shared),
                        tn_between(text, shared, text.bytes), document, &document->rows[side]));
    }
    return TN_OK;
}

// Moves the messages with which both answers start into a list of their own.
static json_t *take_shared_start(tn_parsed_record *record, json_t *const answers[2]) {
    json_t *shared = tn_record_keep(record, json_array());
    while (shared && json_array_size(answers[0]) > 1 && json_array_size(answers[1]) > 1 &&
           json_equal(json_array_get(answers[0], 0), json_array_get(answers[1], 0))) {
        if (json_array_append(shared, json_array_get(answers[0], 0)) != 0)
            return tn_fail_null(record->error, "out of memory");
        for (int side = 0; side < 2; side++) json_array_remove(answers[side], 0);
    }
    return shared;
}

static tn_status read_sides(tn_parsed_record *record, tn_document *document) {
    const json_t *given = tn_field_of(record->fields, "prompt");
    document->kind = TN_PAIR;
    if (record->untyped && tn_field_is_empty(given)) given = NULL;
    if (!is_chat(record, "prompt") && !is_chat(record, sides[0]) && !is_chat(record, sides[1]))
        return read_text_pair(record, given, document);
    json_t *answers[2];
    for (int side = 0; side < 2; side++)
        if (!(answers[side] = messages_in(record, sides[side], "assistant"))) return tn_failure(record->error);
    // Many sets repeat the prompt, as text, beside two whole chats.
    json_t *prompt = is_chat(record, "prompt") ? NULL : take_shared_start(record, answers);
    if (!json_array_size(prompt) && !given) {
        TN_TRY(refuse_lost_prompt(record));
        return tn_record_refuse(record, "this pair has no \"prompt\", and its two chats do not start alike");
    }
    if (!json_array_size(prompt)) prompt = messages_in(record, "prompt", "user");
    for (int side = 0; side < 2; side++)
        TN_TRY(tn_chat_completion_row(record, prompt, answers[side], document, &document->rows[side]));
    return TN_OK;
}

// Where the prompt's last token has merged with the start of only one answer, both answers start there, as in TRL.
tn_status tn_read_pair(tn_parsed_record *record, tn_document *document) {
    tn_row *rows = document->rows;
    TN_TRY(read_sides(record, document));
    for (int side = 0; side < 2; side++)
        for (int64_t at = rows[!side].prompt; at < rows[side].prompt; at++)
            rows[side].targets[at] = rows[side].ids.items[at];
    return TN_OK;
}

tn_status tn_read_prompt(tn_parsed_record *record, tn_document *document) {
    const json_t *prompt = tn_field_of(record->fields, "prompt");
    tn_ids *ids = &document->rows->ids;
    document->kind = TN_PROMPT;
    if (!json_is_string(prompt) && !json_is_array(prompt))
        return tn_record_refuse(record,
                                "this schedule needs each record's \"prompt\", as a string or a list of messages; "
                                "name its field in the dataset's columns, as in {prompt: question}");
    if (!(document->record = tn_json_dump(record->fields, JSON_COMPACT)))
        return tn_fail(record->error, "out of memory");
    TN_TRY(is_chat(record, "prompt")
               ? tn_chat_prompt(record, tn_chat_messages(record, "prompt"), document, ids)
               : tn_document_encode(record, document, tn_json_slice(prompt), TN_ADD_SPECIAL_TOKENS, ids));
    if (!ids->count) return tn_record_refuse(record, "the prompt is empty");
    if (ids->count <= record->recipe->options.seq_len) return TN_OK;
    return tn_record_refuse(
        record, "the prompt has %" PRId64 " tokens, and cutting it would change the question; raise seq_len",
        ids->count);
}
