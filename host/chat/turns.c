#include "host/chat/turns.h"

#include <ctype.h>
#include <stdlib.h>

#include "host/base/scalar.h"

enum { LONGEST_MARKER = 100 };

static bool is_blank(char byte) { return isspace((uint8_t)byte); }

static int64_t skip_blanks(tn_slice text, int64_t at, int64_t end) {
    while (at < end && is_blank(text.at[at])) at++;
    return at;
}

static tn_slice from(tn_slice text, int64_t start) { return tn_between(text, tn_min(start, text.bytes), text.bytes); }

static int64_t shared_bytes(tn_slice a, tn_slice b) {
    int64_t count = 0;
    while (count < a.bytes && count < b.bytes && a.at[count] == b.at[count]) count++;
    return count;
}

tn_slice tn_leading_marker(tn_slice text) {
    const char *close = text.bytes && (*text.at == '<' || *text.at == '[')
                            ? memchr(text.at, *text.at == '<' ? '>' : ']', (size_t)tn_min(text.bytes, LONGEST_MARKER))
                            : NULL;
    return tn_between(text, 0, close ? close + 1 - text.at : 0);
}

static tn_slice marker_after(tn_slice text, int64_t at) {
    return tn_leading_marker(from(text, skip_blanks(text, at, text.bytes)));
}

static const tn_text_span *parts_of(const tn_rendered *rendered) { return rendered->trace.parts.items; }

// ---- Parts without a trace ----

static tn_status measure_prefix(const tn_renderer *renderer, const tn_conversation *conversation, int64_t count,
                                tn_slice whole, int64_t *bytes, tn_error *error) {
    tn_rendered prefix = {0};
    if (count && tn_conversation_render(conversation, renderer, count, false, &prefix, error) == TN_OK &&
        !tn_starts_with(whole, tn_pile_text(&prefix.text)))
        tn_report(error, TN_BAD_INPUT,
                  "the assistant's turns cannot be found, since it neither writes the messages one "
                  "by one in a loop, nor starts a chat's text with that of its first messages");
    *bytes = prefix.text.count;
    tn_rendered_free(&prefix);
    return error->status;
}

static tn_status find_parts_by_prefixes(const tn_renderer *renderer, const tn_conversation *conversation,
                                        tn_rendered *whole, tn_error *error) {
    const json_t *messages = tn_conversation_messages(conversation);
    whole->trace.parts.count = 0;
    for (int32_t i = 0; i < (int32_t)json_array_size(messages); i++) {
        if (!tn_message_has_role(json_array_get(messages, (size_t)i), "assistant")) continue;
        tn_text_span part = {.message = i + 1};
        TN_TRY(measure_prefix(renderer, conversation, i, tn_pile_text(&whole->text), &part.start, error));
        TN_TRY(measure_prefix(renderer, conversation, i + 1, tn_pile_text(&whole->text), &part.end, error));
        if (part.end > part.start) TN_TRY(tn_pile_add(&whole->trace.parts, &part, 1, sizeof part, error));
    }
    return TN_OK;
}

// ---- Learning a template's style ----

#define PROBE                                                                                                     \
    "\"messages\": [{\"role\": \"user\", \"content\": \"=1=\"}, {\"role\": \"assistant\", \"content\": \"=2=\"}," \
    "{\"role\": \"user\", \"content\": \"=3=\"}, {\"role\": \"assistant\", \"content\": \"=4=\"}]"
#define PROBE_TOOLS                                                                                \
    "\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"description\": \"d\"," \
    "\"parameters\": {\"type\": \"object\", \"properties\": {}, \"required\": []}}}]"
enum { PROBE_MESSAGES = 4, CONTENT_BYTES = 3 };

// Where the content of the message with this number is, or -1.
static int64_t content_at(tn_slice text, int message) {
    return tn_find(text, 0, (tn_slice){(const char[]){'=', (char)('0' + message), '='}, CONTENT_BYTES});
}

// The part that has that answer and no other content, or NULL.
static const tn_text_span *answer_in(const tn_rendered *probe, int message) {
    for (const tn_text_span *part = parts_of(probe); part && part < parts_of(probe) + probe->trace.parts.count;
         part++) {
        bool fits = part->message == message;
        for (int other = 1; fits && other <= PROBE_MESSAGES; other++)
            fits = (content_at(tn_between(tn_pile_text(&probe->text), part->start, part->end), other) >= 0) ==
                   (other == message);
        if (fits) return part;
    }
    return NULL;
}

static bool shows_contents(const tn_rendered *probe) {
    return content_at(tn_pile_text(&probe->text), 3) >= 0 && content_at(tn_pile_text(&probe->text), 4) >= 0;
}

static tn_status render_probe(const tn_conversation *chat, tn_renderer *renderer, tn_rendered *probe, tn_error *error) {
    tn_error problems[2] = {0};
    for (int i = 0; i < 2; i++) {
        renderer->wants_parts = i;
        if (tn_conversation_render(chat, renderer, PROBE_MESSAGES, false, probe, &problems[i]) == TN_OK &&
            shows_contents(probe))
            return TN_OK;
        tn_rendered_free(probe);
    }
    renderer->wants_parts = false;
    tn_report(&problems[0], TN_BAD_INPUT, "it does not write the messages' contents");
    tn_report(error, problems[0].status, "%s", problems[0].message);
    return tn_failure(error);
}

// What the generation prompt adds after the parts of the messages. `otherwise` is where that starts without a trace.
static tn_slice added_by(const tn_rendered *prompt, const tn_turn_style *style, int64_t otherwise) {
    const int64_t parts = style->is_untraced ? 0 : prompt->trace.parts.count;
    return from(tn_pile_text(&prompt->text), parts ? parts_of(prompt)[parts - 1].end : otherwise);
}

// It is what the answer's part shares with the generation prompt, but only to the end of the line that names the role:
// a <think> that the prompt adds after that is in some turns and not in others. Without a prompt, `added` is NULL.
static tn_slice header_of(tn_slice text, const tn_text_span *answer, const tn_slice *added) {
    const tn_slice part = tn_between(text, answer->start, answer->end);
    const int64_t content = content_at(part, answer->message);
    int64_t end = added ? tn_min(content, shared_bytes(*added, part)) : content;
    if (end && end < content && part.at[end] == '\n' && isalpha((uint8_t)part.at[end - 1])) end++;
    const int64_t start = skip_blanks(part, 0, end);
    int64_t line = tn_min(tn_max(start, shared_bytes(part, from(text, answer->end))), end);
    while (line < end && part.at[line] != '\n') line++;
    while (line < end && part.at[line] == '\n') line++;
    return tn_between(part, start, line);
}

static tn_status learn_header(tn_arena *arena, const tn_conversation *chat, const tn_renderer *renderer, tn_slice text,
                              const tn_text_span *answer, tn_turn_style *style) {
    tn_rendered bare = {0}, prompt = {0};
    if (tn_conversation_render(chat, renderer, 1, false, &bare, arena->error) == TN_OK &&
        tn_conversation_render(chat, renderer, 1, true, &prompt, arena->error) == TN_OK) {
        // The last turn of a loop may write the prompt too.
        const tn_slice whole = tn_pile_text(&prompt.text);
        tn_slice added = added_by(&prompt, style, whole.bytes);
        if (shared_bytes(whole, text) - answer->start > shared_bytes(added, from(text, answer->start)))
            added = from(whole, answer->start);
        const tn_slice header = header_of(text, answer, tn_same(tn_pile_text(&bare.text), whole) ? NULL : &added);
        style->header = tn_keep(arena, header);
        style->lead = tn_keep(arena, from(added, header.at + header.bytes - (text.at + answer->start)));
    }
    tn_rendered_free(&bare);
    tn_rendered_free(&prompt);
    return arena->error->status;
}

// The first word after an answer, within its part.
static tn_slice closing_word(tn_slice text, const tn_text_span *answer) {
    const tn_slice part = tn_between(text, answer->start, answer->end);
    const int64_t start = skip_blanks(part, content_at(part, answer->message) + CONTENT_BYTES, part.bytes);
    int64_t end = start;
    while (end < part.bytes && !is_blank(part.at[end])) end++;
    return tn_between(part, start, end);
}

static tn_slice last_marker(tn_slice word) {
    for (int64_t at = word.bytes - 1; at >= 0; at--)
        if (tn_leading_marker(from(word, at)).bytes == word.bytes - at) return from(word, at);
    return word;
}

// The model is to stop as the chat's last turn does. But if that only adds to what ends the others, it is the chat's
// end.
static tn_status learn_end(tn_arena *arena, tn_slice text, const tn_text_span *const answers[2], tn_turn_style *style) {
    tn_slice words[] = {closing_word(text, answers[0]), closing_word(text, answers[1])};
    if (words[0].bytes && tn_starts_with(words[1], words[0])) words[1].bytes = words[0].bytes;
    for (int i = 0; i < 2; i++)
        style->trailers[i] = tn_keep(arena, tn_between(text, words[i].at + words[i].bytes - text.at, answers[i]->end));
    style->ends_outside = !words[0].bytes || !words[1].bytes;
    for (int i = 0; i < 2; i++)
        if (!words[i].bytes) words[i] = marker_after(text, answers[i]->end);
    style->ends_last_turn = words[1].bytes;
    style->end = tn_keep(arena, last_marker(words[style->ends_last_turn]));
    return arena->error->status;
}

static tn_status learn(tn_arena *arena, const tn_conversation *chat, tn_renderer *renderer, tn_rendered *probe,
                       tn_turn_style *style) {
    TN_TRY(render_probe(chat, renderer, probe, arena->error));
    style->is_untraced = !answer_in(probe, 2) || !answer_in(probe, 4);
    if (style->is_untraced) TN_TRY(find_parts_by_prefixes(renderer, chat, probe, arena->error));
    const tn_text_span *const answers[] = {answer_in(probe, 2), answer_in(probe, 4)};
    if (!answers[0] || !answers[1]) return tn_refuse(arena->error, "it does not give each answer a turn of its own");
    TN_TRY(learn_end(arena, tn_pile_text(&probe->text), answers, style));
    return learn_header(arena, chat, renderer, tn_pile_text(&probe->text), answers[0], style);
}

tn_status tn_turns_learn(tn_arena *arena, tn_renderer *renderer, bool with_tools, tn_turn_style *style) {
    tn_conversation chat;
    tn_rendered probe = {0};
    tn_status status = tn_conversation_read(
        &(tn_chat){.json = with_tools ? "{" PROBE "," PROBE_TOOLS "}" : "{" PROBE "}"}, &chat, arena->error);
    if (status == TN_OK) status = learn(arena, &chat, renderer, &probe, style);
    tn_rendered_free(&probe);
    tn_conversation_free(&chat);
    return status;
}

// ---- A chat's turns ----

typedef struct search {
    const tn_turn_style *style;
    const tn_renderer *renderer;
    const tn_tokenizer *tokenizer;
    const tn_conversation *conversation;
    tn_slice text;
    bool has_marks;
    uint8_t *flags;
    tn_error *error;
} search;

// A turn may start otherwise than the learnt one does, as after a tool's result. Then its own generation prompt tells.
static int64_t find_start(const search *in, const tn_text_span *part) {
    const tn_slice own = tn_between(in->text, part->start, part->end), header = in->style->header;
    const json_t *before = json_array_get(tn_conversation_messages(in->conversation), (size_t)part->message - 2);
    const int64_t at = header.bytes <= TN_LONGEST_SOUGHT ? tn_find(own, 0, header) : -1;
    if (at >= 0 && header.bytes) return part->start + at + header.bytes;
    // Most tokenizers put a space with the word after it, so the model writes one that comes before its answer.
    if (at >= 0 && tn_message_has_role(before, "user")) return part->start - (part->start && own.at[-1] == ' ');
    tn_rendered prompt = {0};
    tn_error problem = {0}; // a template may refuse a chat that ends there, and then it has no such prompt
    int64_t shared = 0;
    if (before &&
        tn_conversation_render(in->conversation, in->renderer, part->message - 1, true, &prompt, &problem) == TN_OK)
        shared = shared_bytes(own, added_by(&prompt, in->style, part->start));
    if (problem.status == TN_FAILED) tn_report(in->error, TN_FAILED, "%s", problem.message);
    tn_rendered_free(&prompt);
    return part->start + shared;
}

static int64_t find_end(const search *in, int64_t start, int64_t end) {
    const tn_slice turn = tn_between(in->text, start, end);
    const tn_slice next = marker_after(in->text, end);
    if (in->style->ends_outside && next.bytes && tn_tokenizer_id(in->tokenizer, next) >= 0) {
        int64_t bare = end;
        while (bare > start && is_blank(in->text.at[bare - 1])) bare--;
        if (!tn_ends_with(tn_between(in->text, start, bare), in->style->end)) return next.at + next.bytes - in->text.at;
    }
    int64_t dropped = 0;
    for (int i = 0; i < 2; i++)
        if (tn_ends_with(turn, in->style->trailers[i])) dropped = tn_max(dropped, in->style->trailers[i].bytes);
    return end - dropped;
}

static void flag_part(const search *in, const tn_text_span *part, bool is_first, bool is_weightless) {
    const int64_t start = is_first ? find_start(in, part) : part->start, end = find_end(in, start, part->end);
    for (int64_t at = part->start; at < tn_max(part->end, end); at++) in->flags[at] &= TN_BYTE_MARKED;
    bool any = false;
    for (int64_t at = start; at < end && !is_weightless; at++) {
        if (in->has_marks && !(in->flags[at] & TN_BYTE_MARKED)) continue;
        in->flags[at] |= TN_BYTE_TARGET;
        any = true;
    }
    if (any && in->style->lead.bytes && tn_starts_with(tn_between(in->text, start, end), in->style->lead))
        for (int64_t at = skip_blanks(in->text, start + in->style->lead.bytes, end); at > start;)
            in->flags[--at] |= TN_BYTE_TARGET;
    if (!any || !tn_ends_with(tn_between(in->text, start, end), in->style->end)) return;
    for (int64_t at = end - in->style->end.bytes; at < end; at++) in->flags[at] |= TN_BYTE_TARGET | TN_BYTE_END;
}

tn_status tn_turns_find(const tn_turn_style *style, const tn_renderer *renderer, const tn_tokenizer *tokenizer,
                        const tn_conversation *conversation, tn_rendered *whole, uint8_t *flags, tn_error *error) {
    if (style->is_untraced) TN_TRY(find_parts_by_prefixes(renderer, conversation, whole, error));
    const json_t *messages = tn_conversation_messages(conversation);
    const tn_text_span *marks = whole->trace.marks.items;
    const search in = {style, renderer, tokenizer, conversation, tn_pile_text(&whole->text), whole->trace.marks.count,
                       flags, error};
    for (int64_t i = 0; i < whole->trace.marks.count; i++)
        memset(flags + marks[i].start, TN_BYTE_MARKED | TN_BYTE_TARGET, (size_t)(marks[i].end - marks[i].start));
    bool *seen = tn_allocate(error, (int64_t)json_array_size(messages), sizeof *seen);
    if (!seen) return TN_FAILED;
    for (int64_t i = 0; i < whole->trace.parts.count; i++) {
        const tn_text_span *part = &parts_of(whole)[i];
        const json_t *message = json_array_get(messages, (size_t)part->message - 1);
        if (tn_message_has_role(message, "assistant"))
            flag_part(&in, part, !seen[part->message - 1], tn_message_is_weightless(message));
        seen[part->message - 1] = true;
    }
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!seen[i] && tn_message_has_role(json_array_get(messages, i), "assistant"))
            tn_report(error, TN_BAD_INPUT, "it does not give message %zu a turn of its own; let the roles alternate",
                      i + 1);
    free(seen);
    return error->status;
}
