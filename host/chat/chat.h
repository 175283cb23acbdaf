// Chats as ids: a tokenizer folder's chat template lays the messages out, and the assistant's turns become targets.
//
// The template is parsed at the first chat, so one that cannot serve does not stand in the way of plain text. Any
// threads may use it at once. It borrows the tokenizer, and keeps no error or arena of its caller's.
#pragma once

#include "host/tokenizer/tokenizer.h"

typedef struct tn_chat_template tn_chat_template;

tn_chat_template *tn_chat_template_new(tn_tokenizer *tokenizer, tn_error *error);
void tn_chat_template_free(tn_chat_template *template); // accepts NULL

// Its Jinja text, which is empty if the folder has none.
tn_slice tn_chat_template_source(const tn_chat_template *template);
// Likewise that of a second template, for chats with tools.
tn_slice tn_chat_template_tools_source(const tn_chat_template *template);

// A chat of one user's message, up to where the assistant's answer starts.
tn_status tn_chat_encode_prompt(tn_chat_template *template, const tn_text *prompt, tn_ids *ids, tn_error *error);
// A whole chat. `targets` has the ids of the assistant's turns and of their ends, and TN_IGNORED_LABEL for the others.
tn_status tn_chat_encode(tn_chat_template *template, const tn_chat *chat, tn_ids *ids, tn_ids *targets,
                         tn_error *error);
// The same for the object of tn_chat.json, which it may change. Without `targets` it is a prompt, and ends where the
// assistant's answer starts. A failure has no place yet.
tn_status tn_chat_encode_parsed(tn_chat_template *template, json_t *chat, tn_ids *ids, tn_ids *targets,
                                tn_error *error);
// The id that ends an assistant's turn, or -1 until a chat has been encoded.
int32_t tn_chat_turn_end(const tn_chat_template *template);
