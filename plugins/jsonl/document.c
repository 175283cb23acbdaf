#include "document.h"

#include <stdbool.h>
#include <stdlib.h>

#include "fields.h"

static tn_text text_in(const records *in, const json_t *object, const char *name) {
    return records_text(in, records_field(in, object, name));
}

tn_status document_teach(const records *in) {
    static const char *const names[] = {"text", "prompt", "completion"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const tn_text text = text_in(in, in->record, names[i]);
        if (text.text && tn_get_data(in->self)->learn(in->self, &text) != TN_OK) return TN_FAILED;
    }
    return TN_OK;
}

// Takes over `tokens`, which are NULL after a failure.
static tn_status set_tokens(const records *in, document *to, const tn_tokens *tokens) {
    if (!(to->tokens = tokens)) return TN_FAILED;
    const size_t bytes = (size_t)tokens->count * sizeof *to->targets;
    if (!(to->targets = malloc(bytes + 1))) {
        (void)in->self->host->fail(in->self, TN_FAILED, "out of memory"); // which gives the status below
        return TN_FAILED;
    }
    memcpy(to->targets, tokens->targets, bytes);
    return TN_OK;
}

static bool is_assistants(const tn_message *message) { return strcmp(message->role, "assistant") == 0; }

static bool weighs(const json_t *weight, int amount) {
    return json_is_number(weight) ? json_number_value(weight) == amount
                                  : json_is_boolean(weight) && json_is_true(weight) == amount;
}

static tn_status read_message(const records *in, const json_t *entry, tn_message *message) {
    const tn_text content = text_in(in, entry, "content");
    *message = (tn_message){text_in(in, entry, "role").text, content.text, content.bytes};
    if (fields_check(in, entry, OF_A_MESSAGE) != TN_OK) return TN_BAD_INPUT;
    if (!message->role || !message->content)
        return records_refuse(in, "each message needs the strings \"role\" and \"content\"");
    if (strcmp(message->role, "system") != 0 && strcmp(message->role, "user") != 0 && !is_assistants(message))
        return records_refuse(in, "a message's role must be system, user or assistant");
    const json_t *weight = records_field(in, entry, "weight");
    if (!weight || weighs(weight, 0) || (weighs(weight, 1) && is_assistants(message))) return TN_OK;
    return records_refuse(in, "a message's weight must be 0, or 1 for an assistant's; to train without it, set the "
                              "dataset's ignore_fields: [weight]");
}

// Each of the assistant's turns is one unbroken run of targets, since the opening of the next is none.
static void drop_weightless_turns(const records *in, const json_t *list, const tn_chat *chat, document *to) {
    int32_t *target = to->targets, *end = target + to->tokens->count;
    for (int64_t i = 0; i < chat->count; i++) {
        if (!is_assistants(&chat->messages[i])) continue;
        const bool dropped = weighs(records_field(in, json_array_get(list, (size_t)i), "weight"), 0);
        while (target < end && *target == TN_IGNORED_LABEL) target++;
        for (; target < end && *target != TN_IGNORED_LABEL; target++)
            if (dropped) *target = TN_IGNORED_LABEL;
    }
}

static tn_status encode_messages(const records *in, const json_t *list, document *to) {
    const int64_t count = (int64_t)json_array_size(list);
    if (!count) return records_refuse(in, "\"messages\" must be a list of one or more");
    tn_message *messages = calloc((size_t)count, sizeof *messages);
    if (!messages) return in->self->host->fail(in->self, TN_FAILED, "out of memory");
    tn_status status = TN_OK;
    for (int64_t i = 0; i < count && status == TN_OK; i++) {
        status = read_message(in, json_array_get(list, (size_t)i), &messages[i]);
        if (!to->unread) to->unread = fields_find_unread(in, json_array_get(list, (size_t)i));
    }
    const tn_text where = records_text(in, NULL);
    const tn_chat chat = {sizeof chat, messages, count, where.path, where.line, NULL};
    if (status == TN_OK) status = set_tokens(in, to, tn_get_data(in->self)->encode_chat(in->self, &chat));
    if (status == TN_OK) drop_weightless_turns(in, list, &chat, to);
    free(messages);
    return status;
}

// The two are tokenized as one text, which is how the model meets them. A token that spans both is a target.
static tn_status encode_completion(const records *in, document *to) {
    const tn_data_services *data = tn_get_data(in->self);
    const tn_text prompt = text_in(in, in->record, "prompt"), completion = text_in(in, in->record, "completion");
    if (!prompt.text || !completion.text)
        return records_refuse(in, "\"prompt\" and \"completion\" must both be strings; a chat goes in \"messages\"");
    char *joined = malloc((size_t)(prompt.bytes + completion.bytes) + 1);
    if (!joined) return in->self->host->fail(in->self, TN_FAILED, "out of memory");
    memcpy(joined, prompt.text, (size_t)prompt.bytes);
    memcpy(joined + prompt.bytes, completion.text, (size_t)completion.bytes);
    const tn_text whole = {joined, prompt.bytes + completion.bytes, prompt.path, prompt.line, prompt.one_line};
    const tn_status status = set_tokens(in, to, data->encode(in->self, &whole, TN_ADD_SPECIAL_TOKENS | TN_ADD_END));
    free(joined);
    const tn_tokens *alone = status == TN_OK ? data->encode(in->self, &prompt, TN_ADD_SPECIAL_TOKENS) : NULL;
    if (!alone) return TN_FAILED;
    for (int64_t at = 0; at < alone->count && at < to->tokens->count && alone->ids[at] == to->tokens->ids[at]; at++)
        to->targets[at] = TN_IGNORED_LABEL;
    data->free_tokens(in->self, alone);
    return TN_OK;
}

// Published sets often keep a bare `prompt` beside `messages` or `text`, so it counts only with a completion.
static tn_status encode_record(const records *in, document *to) {
    const json_t *messages = records_field(in, in->record, "messages");
    const field_owner form = messages                                      ? OF_A_CHAT
                             : records_field(in, in->record, "completion") ? OF_A_COMPLETION
                                                                           : OF_A_TEXT;
    const tn_text text = text_in(in, in->record, "text");
    if (form == OF_A_TEXT && !text.text)
        return records_refuse(in,
                              "a record needs the string \"text\", or \"prompt\" and \"completion\", or \"messages\"");
    if (fields_check(in, in->record, form) != TN_OK) return TN_BAD_INPUT;
    if (form == OF_A_CHAT) return encode_messages(in, messages, to);
    if (form == OF_A_COMPLETION) return encode_completion(in, to);
    return set_tokens(in, to, tn_get_data(in->self)->encode(in->self, &text, TN_ADD_SPECIAL_TOKENS | TN_ADD_END));
}

void document_free(const records *in, document *old) {
    tn_get_data(in->self)->free_tokens(in->self, old->tokens);
    free(old->targets);
    memset(old, 0, sizeof *old);
}

tn_status document_next(records *in, int64_t most_tokens, document *next) {
    document_free(in, next);
    if (records_next(in) != TN_OK) return TN_FAILED;
    if (!in->record) return TN_OK;
    if (encode_record(in, next) != TN_OK || !next->tokens) {
        document_free(in, next);
        return TN_FAILED;
    }
    next->kept = next->tokens->count < most_tokens ? next->tokens->count : most_tokens;
    return TN_OK;
}
