#include "host/records/chats.h"

#include <stdlib.h>

#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/chat/conversation.h"
#include "host/records/fields.h"

static bool weighs(const json_t *message, int amount) {
    const json_t *weight = tn_field_of(message, "weight");
    return json_is_number(weight) ? json_number_value(weight) == amount
                                  : json_is_boolean(weight) && json_is_true(weight) == amount;
}

// Takes over `value`.
static tn_status put(const tn_parsed_record *record, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? TN_OK : tn_fail(record->error, "out of memory");
}

// The value of ShareGPT's function_call is one call or a list of them, as JSON.
static tn_status make_tool_calls(tn_parsed_record *record, json_t *message) {
    const tn_slice text = tn_json_text(message, "content");
    json_t *given = json_loadb(text.at, (size_t)text.bytes, 0, NULL), *calls = json_array();
    bool named = given;
    for (size_t i = 0; named && (i == 0 || i < json_array_size(given)); i++) {
        json_t *call = json_is_array(given) ? json_array_get(given, i) : given;
        named = json_is_string(json_object_get(call, "name")) &&
                json_array_append_new(calls, json_pack("{s:s,s:O}", "type", "function", "function", call)) == 0;
    }
    json_decref(given);
    TN_TRY(put(record, message, "tool_calls", calls));
    return named
               ? put(record, message, "content", json_string(""))
               : tn_record_refuse(record, "the value of a function_call must be JSON with \"name\" and \"arguments\"");
}

static tn_status respell_sharegpt(tn_parsed_record *record, json_t *message) {
    static const char *const roles[][2] = {{"human|user", "user"},
                                           {"gpt|chatgpt|bing|bard|model|assistant|function_call", "assistant"},
                                           {"observation|function_response|tool", "tool"},
                                           {"system", "system"}};
    const char *from = tn_json_text(message, "from").at, *role = NULL;
    for (int64_t i = 0; i < TN_COUNT(roles) && !role; i++) role = tn_word_in(from, roles[i][0]) ? roles[i][1] : NULL;
    if (!role || !json_is_string(json_object_get(message, "value")))
        return tn_record_refuse(
            record,
            "a turn needs the string \"value\", and a \"from\" of system, human, gpt, function_call "
            "or observation; this one is from \"%.40s\"",
            from);
    TN_TRY(put(record, message, "role", json_string(role)));
    TN_TRY(put(record, message, "content", json_incref(json_object_get(message, "value"))));
    if (strcmp(from, "function_call") == 0) TN_TRY(make_tool_calls(record, message));
    json_object_del(message, "from");
    json_object_del(message, "value");
    return TN_OK;
}

// Arrow gives each message the fields of all others, as null, and a template would take those for present.
static tn_status tidy(tn_parsed_record *record, json_t *message) {
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(message, next, key, value) {
        if (json_is_null(value) ? strcmp(key, "content") != 0 : !strcmp(key, "tool_calls") && tn_field_is_empty(value))
            json_object_del(message, key);
    }
    if (!json_object_get(message, "tool_calls")) return TN_OK;
    json_t *calls = tn_record_list(record, message, "tool_calls");
    return calls ? put(record, message, "tool_calls", json_incref(calls)) : tn_failure(record->error);
}

// A template drops a turn whose role it does not know.
static tn_status check_message(tn_parsed_record *record, json_t *message) {
    tn_record_drop_ignored(record, message);
    if (!tn_field_of(message, "role") && tn_field_of(message, "from")) TN_TRY(respell_sharegpt(record, message));
    TN_TRY(tidy(record, message));
    TN_TRY(tn_fields_check(record, message, TN_OF_A_MESSAGE, NULL));
    const json_t *role = json_object_get(message, "role"), *content = tn_field_of(message, "content");
    if (!json_is_string(role) ||
        !(json_is_string(content) || json_is_array(content) || json_object_get(message, "tool_calls") ||
          (content && tn_message_has_role(message, "tool"))))
        return tn_record_refuse(record, "each message needs the strings \"role\" and \"content\"");
    if (!tn_message_has_role(message, "user") && !tn_message_has_role(message, "assistant") &&
        !tn_word_in(json_string_value(role), "system|developer|tool|ipython"))
        return tn_record_refuse(record,
                                "a message's role must be system, user or assistant, or else developer, tool "
                                "or ipython, and not \"%.40s\"",
                                json_string_value(role));
    if (!tn_field_of(message, "weight") || weighs(message, 0) ||
        (weighs(message, 1) && tn_message_has_role(message, "assistant")))
        return TN_OK;
    return tn_record_refuse(record, "a message's weight must be 0, or 1 for an assistant's; to train without it, set "
                                    "the dataset's ignore_fields: [weight]");
}

json_t *tn_chat_messages(tn_parsed_record *record, const char *name) {
    json_t *list = tn_record_list(record, record->fields, name);
    if (list && !json_array_size(list))
        (void)tn_record_refuse(record, "\"%s\" must be a list of one or more", name); // NULL stands for it
    for (size_t i = 0; i < json_array_size(list); i++)
        if (check_message(record, json_array_get(list, i)) != TN_OK) return NULL;
    return json_array_size(list) ? list : NULL;
}

static tn_status insert(tn_parsed_record *record, json_t *list, size_t at, const char *role, json_t *content) {
    if (!json_is_string(content)) return tn_record_refuse(record, "the text of the %s's turn must be a string", role);
    return json_array_insert_new(list, at, json_pack("{s:s,s:O}", "role", role, "content", content)) == 0
               ? TN_OK
               : tn_fail(record->error, "out of memory");
}

static tn_status append(tn_parsed_record *record, json_t *list, const char *role, json_t *content) {
    return insert(record, list, json_array_size(list), role, content);
}

json_t *tn_chat_of(tn_parsed_record *record, const char *role, json_t *content) {
    json_t *list = tn_record_keep(record, json_array());
    return list && append(record, list, role, content) == TN_OK ? list : NULL;
}

static json_t *filled(const tn_parsed_record *record, const char *name) {
    json_t *value = tn_field_of(record->fields, name);
    return tn_field_is_empty(value) ? NULL : value;
}

static json_t *with_system(tn_parsed_record *record, json_t *list) {
    json_t *system = filled(record, "system"), *first = json_array_get(list, 0);
    if (!list || !system) return list;
    if (!tn_message_has_role(first, "system")) return insert(record, list, 0, "system", system) == TN_OK ? list : NULL;
    if (json_equal(system, json_object_get(first, "content"))) return list;
    (void)tn_record_refuse(record, "\"system\" is not the chat's own system message; to train without it, set the "
                                   "dataset's ignore_fields: [system]"); // NULL stands for it
    return NULL;
}

json_t *tn_chat_from_sharegpt(tn_parsed_record *record) {
    return with_system(record, tn_chat_messages(record, "conversations"));
}

static tn_status add_alpaca_turns(tn_parsed_record *record, json_t *list) {
    json_t *history = filled(record, "history") ? tn_record_list(record, record->fields, "history") : NULL;
    TN_TRY(record->error->status);
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *turns = json_array_get(history, i);
        if (json_array_size(turns) != 2)
            return tn_record_refuse(record, "\"history\" must be a list of pairs, each a question and its answer");
        TN_TRY(append(record, list, "user", json_array_get(turns, 0)));
        TN_TRY(append(record, list, "assistant", json_array_get(turns, 1)));
    }
    json_t *asked = tn_field_of(record->fields, "instruction"), *input = tn_field_of(record->fields, "input");
    if (!json_is_string(asked) || (input && !json_is_string(input)))
        return tn_record_refuse(record, "\"instruction\" and \"input\" must be strings");
    if (json_string_length(input))
        asked = tn_record_keep(record, json_pack("s%+%+%", json_string_value(asked), json_string_length(asked), "\n",
                                                 (size_t)1, json_string_value(input), json_string_length(input)));
    TN_TRY(asked ? append(record, list, "user", asked) : TN_FAILED);
    return append(record, list, "assistant", tn_field_of(record->fields, "output"));
}

json_t *tn_chat_from_alpaca(tn_parsed_record *record) {
    json_t *list = tn_record_keep(record, json_array());
    return list && add_alpaca_turns(record, list) == TN_OK ? with_system(record, list) : NULL;
}

static bool is_named(const tn_chat_template *template, const char *name) {
    return tn_find(tn_chat_template_source(template), 0, tn_slice_of(name)) >= 0;
}

// A template can print only what it names. Of tools and reasoning, the template itself warns.
static void note_unread(const tn_parsed_record *record, json_t *object, tn_document *document) {
    for (void *item = json_object_iter(object); item; item = json_object_iter_next(object, item)) {
        const char *name = json_object_iter_key(item);
        if (!strcmp(name, "role") || !strcmp(name, "content") || !strcmp(name, "messages") ||
            tn_word_in(name, "weight|train|training|loss|chat_template_kwargs") ||
            tn_field_is_empty(json_object_iter_value(item)) || is_named(record->recipe->chat_template, name))
            continue;
        const bool known = tn_word_in(name, "tools|documents|tool_calls|reasoning_content|reasoning|thinking");
        tn_note_on(document, known ? TN_NOTE_LEFT_OUT : TN_NOTE_UNREAD, true);
        if (!known) snprintf(document->unread, sizeof document->unread, "%s", name);
    }
}

static json_t *chat_around(tn_parsed_record *record, json_t *messages) {
    json_t *chat = messages ? tn_record_keep(record, json_pack("{s:O}", "messages", messages)) : NULL;
    for (const char *const *name = (const char *[]){"tools", "documents", NULL}; chat && *name; name++) {
        json_t *list = filled(record, *name) ? tn_record_list(record, record->fields, *name) : NULL;
        if (record->error->status != TN_OK || (list && put(record, chat, *name, json_incref(list)) != TN_OK))
            return NULL;
    }
    json_t *more = chat ? filled(record, "chat_template_kwargs") : NULL;
    json_t *spelt = json_is_string(more) ? json_loads(json_string_value(more), 0, NULL) : NULL;
    return !more || put(record, chat, "chat_template_kwargs", spelt ? spelt : json_incref(more)) == TN_OK ? chat : NULL;
}

// Without `targets`, it ends where the assistant's next turn would start.
static tn_status encode(tn_parsed_record *record, json_t *messages, tn_document *document, tn_ids *ids,
                        int32_t **targets) {
    json_t *chat = chat_around(record, messages);
    if (!chat) return tn_failure(record->error);
    TN_TRY(tn_record_needs_tokenizer(record, document));
    tn_note_on(document, TN_NOTE_CHAT, true);
    note_unread(record, chat, document);
    for (size_t i = 0; i < json_array_size(messages); i++) note_unread(record, json_array_get(messages, i), document);
    tn_ids marked = {0};
    if (tn_chat_encode_parsed(record->recipe->chat_template, chat, ids, targets ? &marked : NULL, record->error) !=
        TN_OK)
        return tn_record_locate(record);
    if (targets) *targets = marked.items;
    return TN_OK;
}

tn_status tn_chat_row(tn_parsed_record *record, json_t *messages, tn_document *document, tn_row *row) {
    return encode(record, messages, document, &row->ids, &row->targets);
}

tn_status tn_chat_prompt(tn_parsed_record *record, json_t *messages, tn_document *document, tn_ids *ids) {
    return encode(record, messages, document, ids, NULL);
}

// Encoding changes messages, and a pair uses its prompt again.
tn_status tn_chat_completion_row(tn_parsed_record *record, json_t *prompt, json_t *completion, tn_document *document,
                                 tn_row *row) {
    if (!prompt || !completion) return tn_failure(record->error);
    json_t *whole = tn_record_keep(record, json_deep_copy(prompt));
    if (json_array_extend(whole, completion) != 0) return tn_fail(record->error, "out of memory");
    TN_TRY(tn_chat_row(record, whole, document, row));
    bool weighted = false;
    for (size_t i = 0; i < json_array_size(completion); i++) weighted |= weighs(json_array_get(completion, i), 0);
    if (!weighted) {
        free(row->targets);
        row->targets = NULL;
    }
    tn_ids alone;
    TN_TRY(tn_chat_prompt(record, tn_record_keep(record, json_deep_copy(prompt)), document, &alone));
    return tn_row_mask_prompt(row, alone, record->error);
}
