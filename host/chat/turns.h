// Finds the assistant's turns in a chat's text, for any template.
//
// The renderer's trace says what was written for each message. The assistant's turn is its part without the header
// that the generation prompt would have supplied, and without what follows the token that ends it. Header and end are
// learnt once, from a made-up chat. Nothing rests on shorter chats' texts being prefixes of the whole, which they are
// not for Qwen3 or Phi-3, and markers that messages quote move nothing. Generation marks narrow a turn further,
// though not by its lead or its end token, so that a template trains alike with the usual marks and without them.
#pragma once

#include "host/chat/conversation.h"
#include "host/tokenizer/tokenizer.h"

typedef struct tn_turn_style {
    tn_slice header;      // empty if it is written with the message before
    tn_slice lead;        // what the generation prompt has after that, such as <think>
    tn_slice trailers[2]; // what follows the end token, in an earlier turn and in the chat's last
    tn_slice end;         // the token at which the model is to stop
    bool ends_outside;    // that token is written after the assistant's part, and may be any that opens a turn
    bool ends_last_turn;
    bool is_untraced; // the template builds its text in a variable, so parts come from rendering shorter chats
} tn_turn_style;

// Also sets the renderer's `wants_parts`. The style's texts are in the arena.
tn_status tn_turns_learn(tn_arena *arena, tn_renderer *renderer, bool with_tools, tn_turn_style *style);

// What is known of a byte of the text.
enum { TN_BYTE_MARKED = 1, TN_BYTE_TARGET = 2, TN_BYTE_END = 4 }; // the last is within a turn's end token

// Fills `flags`, which has a zero for each byte of the whole chat's text.
tn_status tn_turns_find(const tn_turn_style *style, const tn_renderer *renderer, const tn_tokenizer *tokenizer,
                        const tn_conversation *conversation, tn_rendered *whole, uint8_t *flags, tn_error *error);

// What a text starts with that is spelt as special tokens are, in <> or []. It may be empty.
tn_slice tn_leading_marker(tn_slice text);
