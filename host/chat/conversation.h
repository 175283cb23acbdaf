// A chat as JSON, put into the shape that templates expect, and its rendering.
#pragma once

#include "host/chat/jinja_render.h"

typedef struct tn_conversation {
    json_t *record;   // "messages", and perhaps "tools", "documents" and "chat_template_kwargs"
    json_t *unparsed; // the same with its tool calls' arguments left as JSON text, or NULL if none is
} tn_conversation;

// The caller frees it, whatever the status.
tn_status tn_conversation_read(const tn_chat *chat, tn_conversation *conversation, tn_error *error);
// The same for the object of tn_chat.json, which it changes.
tn_status tn_conversation_adopt(json_t *record, tn_conversation *conversation, tn_error *error);
void tn_conversation_free(tn_conversation *conversation);

static inline json_t *tn_conversation_messages(const tn_conversation *conversation) {
    return json_object_get(conversation->record, "messages");
}
bool tn_message_has_role(const json_t *message, const char *role);
bool tn_message_is_weightless(const json_t *message);

// A parsed template, with what each of its renderings needs.
typedef struct tn_renderer {
    const tn_syntax *syntax;
    const json_t *tokens; // the special ones, by name
    bool wants_parts;     // it prints a content only from a list of parts, as some for images do
    bool is_tight;        // for fuzzing: a small budget, and each value allocated by itself
} tn_renderer;

typedef struct tn_rendered {
    tn_pile text;
    tn_trace trace;
} tn_rendered;

// The first `count` messages. The caller frees the result, whatever the status.
tn_status tn_conversation_render(const tn_conversation *conversation, const tn_renderer *renderer, int64_t count,
                                 bool add_generation_prompt, tn_rendered *rendered, tn_error *error);
void tn_rendered_free(tn_rendered *rendered);
