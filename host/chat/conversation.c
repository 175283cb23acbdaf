#include "host/chat/conversation.h"

#include <stdlib.h>

#include "host/base/scalar.h"

// Of a rendering: a base, and a part for each message, and for each byte and value of the chat.
enum { BUDGET = 64 << 20, BUDGET_PER_MESSAGE = 64 << 10, BUDGET_PER_BYTE = 64, BUDGET_PER_VALUE = 1 << 10 };
enum { TIGHT_BUDGET = 256 << 10, BLOCK_BYTES = 8 << 10 };

// ---- Reading ----

bool tn_message_has_role(const json_t *message, const char *role) {
    return tn_spells(tn_json_text(message, "role"), role);
}

static bool weighs(const json_t *message, int amount) {
    const json_t *weight = json_object_get(message, "weight");
    return json_is_number(weight) ? json_number_value(weight) == amount
                                  : json_is_boolean(weight) && json_is_true(weight) == amount;
}

bool tn_message_is_weightless(const json_t *message) { return weighs(message, 0); }

static json_t *member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

// Uses up `value`, which is NULL if making it failed.
static tn_status set(json_t *object, const char *key, json_t *value, tn_error *error) {
    return json_object_set_new(object, key, value) == 0 ? TN_OK : tn_fail(error, "out of memory for a chat");
}

static json_t *parse(tn_slice text, const char *what, tn_error *error) {
    json_error_t problem;
    json_t *value = json_loadb(text.at, (size_t)text.bytes, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    return value ? value : tn_refuse_null(error, "%s cannot be read as JSON: %s", what, problem.text);
}

static tn_status gather_parts(const json_t *parts, tn_pile *text, tn_error *error) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *own = json_is_string(part) ? part : member(part, "text");
        const tn_slice type = member(part, "type") ? tn_json_text(part, "type") : tn_slice_of("text");
        if (!tn_spells(type, "text") && !tn_spells(type, "input_text") && !tn_spells(type, "output_text"))
            return tn_refuse(error, "it has a part of the type \"%.*s\", and only text is implemented",
                             TN_QUOTED(type));
        if (!json_is_string(own)) return tn_refuse(error, "a part of its content has no \"text\"");
        TN_TRY(tn_pile_write(text, tn_json_slice(own), error));
    }
    return TN_OK;
}

// A tool's result may be any JSON, so its list is one of parts only if it starts with one.
static tn_status join_parts(json_t *message, tn_error *error) {
    const json_t *content = member(message, "content"), *first = json_array_get(content, 0);
    const bool is_result = tn_message_has_role(message, "tool") || tn_message_has_role(message, "ipython");
    const tn_slice type = tn_json_text(first, "type");
    if (!content || json_is_string(content)) return TN_OK;
    if (is_result && !(type.bytes && member(first, "text")) && !tn_starts_with(type, tn_slice_of("image")))
        return TN_OK;
    if (!json_is_array(content)) return tn_refuse(error, "its content must be a string or a list of parts");
    tn_pile text = {0};
    tn_status status = gather_parts(content, &text, error);
    if (status == TN_OK)
        status = set(message, "content", json_stringn_nocheck(tn_pile_text(&text).at, (size_t)text.count), error);
    free(text.items);
    return status;
}

static tn_status check_message(json_t *message, tn_error *error) {
    if (!json_is_string(member(message, "role"))) return tn_refuse(error, "it must be an object with a \"role\"");
    if (member(message, "weight") && !weighs(message, 0) && !weighs(message, 1))
        return tn_refuse(error, "its weight must be 0 or 1");
    return join_parts(message, error);
}

// OpenAI's records hold them as JSON text, which most templates would quote a second time.
static tn_status parse_arguments(tn_conversation *conversation, const json_t *message, tn_error *error) {
    const json_t *calls = member(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *function = member(json_array_get(calls, i), "function"), *arguments = member(function, "arguments");
        if (!json_is_string(arguments)) continue;
        if (!conversation->unparsed) conversation->unparsed = json_deep_copy(conversation->record);
        if (!conversation->unparsed) return tn_fail(error, "out of memory for a chat");
        const tn_slice text = json_string_length(arguments) ? tn_json_slice(arguments) : tn_slice_of("{}");
        TN_TRY(set(function, "arguments", parse(text, "a tool call's arguments", error), error));
    }
    return TN_OK;
}

static tn_status check_variables(json_t *record, tn_error *error) {
    static const char *const lists[] = {"tools", "documents"};
    static const char *const reserved[] = {"messages", "add_generation_prompt", "continue_final_message",
                                           "chat_template"};
    // Tables keep a list of varying objects as JSON text.
    for (int64_t i = 0; i < TN_COUNT(lists); i++) {
        if (json_is_string(member(record, lists[i])))
            TN_TRY(set(record, lists[i], parse(tn_json_text(record, lists[i]), lists[i], error), error));
        if (member(record, lists[i]) && !json_is_array(member(record, lists[i])))
            return tn_refuse(error, "\"%s\" must be a list", lists[i]);
    }
    const json_t *more = member(record, "chat_template_kwargs");
    if (more && !json_is_object(more)) return tn_refuse(error, "\"chat_template_kwargs\" must be an object");
    for (int64_t i = 0; i < TN_COUNT(reserved); i++)
        if (json_object_get(more, reserved[i]))
            return tn_refuse(error, "\"chat_template_kwargs\" may not set \"%s\"", reserved[i]);
    return TN_OK;
}

static json_t *record_of(const tn_chat *chat, tn_error *error) {
    json_t *messages = json_array();
    for (const tn_message *given = chat->messages; given < chat->messages + chat->count; given++) {
        if (tn_check_utf8(&(tn_text){.text = given->content, .bytes = given->bytes}, error) != TN_OK) break;
        if (json_array_append_new(messages, json_pack("{ss ss%}", "role", given->role, "content", given->content,
                                                      (size_t)given->bytes)) != 0)
            tn_report(error, TN_FAILED, "a message's role is not UTF-8, or there is no memory for it");
    }
    json_t *record = json_pack("{so}", "messages", messages);
    return record ? record : tn_fail_null(error, "out of memory for a chat");
}

tn_status tn_conversation_read(const tn_chat *chat, tn_conversation *conversation, tn_error *error) {
    json_t *record = chat->json ? parse(tn_slice_of(chat->json), "the chat", error) : record_of(chat, error);
    const tn_status status = tn_conversation_adopt(record, conversation, error);
    json_decref(record);
    return status;
}

tn_status tn_conversation_adopt(json_t *record, tn_conversation *conversation, tn_error *error) {
    *conversation = (tn_conversation){.record = json_incref(record)};
    TN_TRY(error->status);
    const json_t *messages = tn_conversation_messages(conversation);
    const size_t count = json_array_size(messages);
    if (!count || count > INT32_MAX) return tn_refuse(error, "\"messages\" must be a list of one or more");
    TN_TRY(check_variables(conversation->record, error));
    // All parts are joined before the record is copied.
    for (size_t i = 0; i < 2 * count; i++) {
        json_t *message = json_array_get(messages, i % count);
        if ((i < count ? check_message(message, error) : parse_arguments(conversation, message, error)) == TN_OK)
            continue;
        tn_locate(error, "message %zu", i % count + 1);
        return tn_failure(error);
    }
    return TN_OK;
}

void tn_conversation_free(tn_conversation *conversation) {
    json_decref(conversation->record);
    json_decref(conversation->unparsed);
}

// ---- Rendering ----

static tn_value value_of(tn_rendering *job, const json_t *json);

static tn_value container_of(tn_rendering *job, json_t *json) {
    const bool map = json_is_object(json);
    const int64_t count = (int64_t)(map ? json_object_size(json) : json_array_size(json));
    job->budget += count * BUDGET_PER_VALUE;
    tn_value *items = tn_jinja_allocate(job, count * (1 + map), sizeof *items), *next = items;
    for (int64_t i = 0; items && !map && i < count; i++) items[i] = value_of(job, json_array_get(json, (size_t)i));
    for (void *at = json_object_iter(json); items && at; at = json_object_iter_next(json, at)) {
        *next++ = tn_word_of(json_object_iter_key(at));
        *next++ = value_of(job, json_object_iter_value(at));
    }
    return tn_sequence_of(map ? TN_VALUE_MAP : TN_VALUE_LIST, items, count);
}

// Its strings are the JSON's own.
static tn_value value_of(tn_rendering *job, const json_t *json) {
    job->budget += BUDGET_PER_BYTE * (int64_t)json_string_length(json);
    if (!json || json_is_null(json)) return TN_NONE;
    if (json_is_string(json)) return tn_text_of(tn_json_slice(json));
    if (json_is_boolean(json)) return tn_flag_of(json_is_true(json));
    if (json_is_integer(json)) return tn_integer_of(json_integer_value(json));
    if (json_is_real(json)) return tn_real_of(json_real_value(json));
    if (!tn_jinja_descend(job)) return TN_UNDEFINED;
    const tn_value container = container_of(job, (json_t *)json);
    job->depth--;
    return container;
}

static tn_value as_parts(tn_rendering *job, tn_value text) {
    tn_value *part = tn_jinja_allocate(job, 1, sizeof *part);
    if (!part) return TN_UNDEFINED;
    *part = tn_jinja_map(job, 2);
    tn_jinja_put(job, part, tn_word_of("type"), tn_word_of("text"));
    tn_jinja_put(job, part, tn_word_of("text"), text);
    return tn_sequence_of(TN_VALUE_LIST, part, 1);
}

static tn_value messages_of(tn_rendering *job, const json_t *list, int64_t count, bool wants_parts) {
    job->budget += count * BUDGET_PER_MESSAGE;
    tn_value *messages = tn_jinja_allocate(job, count, sizeof *messages);
    for (int64_t i = 0; messages && i < count; i++) {
        messages[i] = value_of(job, json_array_get(list, (size_t)i));
        tn_value *role = (tn_value *)tn_jinja_get(job, messages[i], tn_word_of("role"));
        tn_value *content = wants_parts ? (tn_value *)tn_jinja_get(job, messages[i], tn_word_of("content")) : NULL;
        if (role) role->message = (int32_t)i + 1;
        if (content && tn_is_text(*content)) *content = as_parts(job, *content);
    }
    return tn_sequence_of(TN_VALUE_LIST, messages, count);
}

static void define_members(tn_rendering *job, tn_scope *scope, const json_t *object) {
    for (void *at = json_object_iter((json_t *)object); at; at = json_object_iter_next((json_t *)object, at))
        tn_jinja_bind(job, scope, tn_slice_of(json_object_iter_key(at)), value_of(job, json_object_iter_value(at)));
}

static tn_status render(const json_t *record, const tn_renderer *renderer, int64_t count, bool prompting,
                        tn_rendered *rendered, tn_error *error) {
    tn_arena values = {.error = error};
    tn_rendering job = {.arena = &values, .budget = BUDGET, .block_bytes = renderer->is_tight ? 0 : BLOCK_BYTES};
    tn_scope scope = {0};
    define_members(&job, &scope, renderer->tokens);
    tn_jinja_bind(&job, &scope, tn_slice_of("tools"), value_of(&job, member(record, "tools")));
    tn_jinja_bind(&job, &scope, tn_slice_of("documents"), value_of(&job, member(record, "documents")));
    define_members(&job, &scope, member(record, "chat_template_kwargs"));
    tn_jinja_bind(&job, &scope, tn_slice_of("add_generation_prompt"), tn_flag_of(prompting));
    tn_jinja_bind(&job, &scope, tn_slice_of("messages"),
                  messages_of(&job, member(record, "messages"), count, renderer->wants_parts));
    *rendered = (tn_rendered){0};
    if (renderer->is_tight) job.budget = tn_min(job.budget, TIGHT_BUDGET);
    const tn_status status = tn_jinja_render(&job, renderer->syntax, &scope, &rendered->trace);
    rendered->text = job.output;
    tn_arena_free(&values);
    return status;
}

// Some templates, such as DeepSeek's, can only take arguments as text.
tn_status tn_conversation_render(const tn_conversation *conversation, const tn_renderer *renderer, int64_t count,
                                 bool add_generation_prompt, tn_rendered *rendered, tn_error *error) {
    if (!conversation->unparsed)
        return render(conversation->record, renderer, count, add_generation_prompt, rendered, error);
    tn_error first = {0}, second = {0};
    if (render(conversation->record, renderer, count, add_generation_prompt, rendered, &first) == TN_OK) return TN_OK;
    tn_rendered_free(rendered);
    if (first.status == TN_BAD_INPUT &&
        render(conversation->unparsed, renderer, count, add_generation_prompt, rendered, &second) == TN_OK)
        return TN_OK;
    tn_pass_on(error, &first);
    return tn_failure(error);
}

void tn_rendered_free(tn_rendered *rendered) {
    free(rendered->text.items);
    free(rendered->trace.parts.items);
    free(rendered->trace.marks.items);
    *rendered = (tn_rendered){0};
}
