// Chats in their several spellings, as lists of messages for the chat template. What these give lasts as long as the
// record, and is NULL after a failure.
#pragma once

#include "host/records/document.h"

// The fields of a record that go to the template beside its messages.
#define TN_CHAT_FIELDS "tools|documents|chat_template_kwargs"

// A field's list of messages, each of "role" and "content" or of ShareGPT's "from" and "value", checked.
json_t *tn_chat_messages(tn_parsed_record *record, const char *name);
json_t *tn_chat_from_sharegpt(tn_parsed_record *record);
json_t *tn_chat_from_alpaca(tn_parsed_record *record);
// A list of one message.
json_t *tn_chat_of(tn_parsed_record *record, const char *role, json_t *content);

// The assistant's turns are the targets. `messages` may be NULL after a failure.
tn_status tn_chat_row(tn_parsed_record *record, json_t *messages, tn_document *document, tn_row *row);
// Up to where the assistant's next turn would start.
tn_status tn_chat_prompt(tn_parsed_record *record, json_t *messages, tn_document *document, tn_ids *ids);
// As in TRL: all that follows the prompt and the opening of the assistant's turn is.
tn_status tn_chat_completion_row(tn_parsed_record *record, json_t *prompt, json_t *completion, tn_document *document,
                                 tn_row *row);
