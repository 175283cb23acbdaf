// A chat's text comes from the model's own template, since models of one format differ in default system prompts and
// in spaces. The format, recognised by rendering a short chat, says where the assistant's turns start and end.
#include "host/chat/chat.h"

#include <pthread.h>
#include <stdlib.h>

#include "host/base/console.h"
#include "host/base/encoding.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/chat/jinja_render.h"

enum { MOST_MIB = 1 }; // the longest real templates have 20 KB
// Of a rendering: a base, and a part for each message and each byte of one.
enum { BUDGET = 64 << 20, BUDGET_PER_MESSAGE = 64 << 10, BUDGET_PER_BYTE = 64 };

static const struct format {
    const char *opener, *closer; // of an assistant's turn; a NULL closer is the eos_token
    const char *marker;          // a part of the opener that is meant to be one token
} formats[] = {
    {"<|im_start|>assistant\n", "<|im_end|>", "<|im_start|>"},
    {"<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>", "<|start_header_id|>"},
    {"[/INST]", NULL, NULL},
};

struct tn_chat_template {
    tn_tokenizer *tokenizer;
    const char *folder; // the tokenizer's, as is the config
    const json_t *config;
    tn_slice source;
    pthread_mutex_t preparing; // guards the rest until `ready`; after that nothing changes
    _Atomic bool ready;
    tn_arena arena;
    const tn_syntax *syntax;
    tn_slice opener, closer;
    bool adds_turn;          // of the assistant's, before those of the chat
    int32_t closer_id;       // or -1
    tn_slice decoded_opener; // some tokenizers put a space after each special token
};

// There is one template, or a list of named ones.
static tn_slice read_source(tn_chat_template *template) {
    const json_t *given = json_object_get(template->config, "chat_template");
    tn_slice source = tn_json_slice(given);
    for (size_t i = 0; i < json_array_size(given); i++)
        if (tn_spells(tn_json_text(json_array_get(given, i), "name"), "default"))
            source = tn_json_text(json_array_get(given, i), "template");
    return source;
}

tn_chat_template *tn_chat_template_new(tn_tokenizer *tokenizer, tn_error *error) {
    tn_chat_template *template = tn_allocate(error, 1, sizeof *template);
    if (!template) return NULL;
    *template = (tn_chat_template){tokenizer, tn_tokenizer_folder(tokenizer), tn_tokenizer_config(tokenizer),
                                   .preparing = PTHREAD_MUTEX_INITIALIZER, .arena = {.error = error}};
    template->source = read_source(template);
    template->arena.error = NULL;
    if (error->status == TN_OK) return template;
    tn_chat_template_free(template);
    return NULL;
}

void tn_chat_template_free(tn_chat_template *template) {
    if (template) tn_arena_free(&template->arena);
    free(template);
}

tn_slice tn_chat_template_source(const tn_chat_template *template) { return template->source; }
int32_t tn_chat_turn_end(const tn_chat_template *template) { return template->ready ? template->closer_id : -1; }

static tn_slice content_of(const tn_message *message) { return (tn_slice){message->content, message->bytes}; }

static void define_variables(tn_rendering *job, const tn_chat_template *template, const tn_chat *chat, bool prompting) {
    json_t *tokens = (json_t *)tn_tokenizer_named_tokens(template->tokenizer);
    for (void *token = json_object_iter(tokens); token; token = json_object_iter_next(tokens, token))
        tn_jinja_define(job, tn_slice_of(json_object_iter_key(token)),
                        tn_text_of(tn_json_slice(json_object_iter_value(token))));
    tn_jinja_define(job, tn_slice_of("tools"), (tn_value){.kind = TN_VALUE_NONE});
    tn_jinja_define(job, tn_slice_of("documents"), (tn_value){.kind = TN_VALUE_NONE});
    tn_jinja_define(job, tn_slice_of("add_generation_prompt"), tn_flag_of(prompting));
    for (int64_t i = 0; i < chat->count; i++)
        job->budget += BUDGET_PER_MESSAGE + BUDGET_PER_BYTE * chat->messages[i].bytes;
    tn_value *messages = tn_jinja_allocate(job, chat->count, sizeof *messages);
    for (int64_t i = 0; messages && i < chat->count; i++) {
        messages[i] = tn_jinja_object(job, TN_VALUE_MAP);
        tn_jinja_put(job, messages[i], tn_slice_of("role"), tn_text_of(tn_slice_of(chat->messages[i].role)));
        tn_jinja_put(job, messages[i], tn_slice_of("content"), tn_text_of(content_of(&chat->messages[i])));
    }
    tn_jinja_define(job, tn_slice_of("messages"), tn_sequence_of(TN_VALUE_LIST, messages, chat->count));
}

static tn_status blame_template(const tn_chat_template *template, tn_error *error) {
    tn_locate(error, "the chat template of %s", template->folder);
    return tn_failure(error);
}

// The caller frees the text, whatever the status.
static tn_status render(const tn_chat_template *template, const tn_chat *chat, bool prompting, tn_pile *text,
                        tn_error *error) {
    tn_arena values = {.error = error};
    tn_rendering job = {.arena = &values, .budget = BUDGET};
    define_variables(&job, template, chat, prompting);
    const tn_status status = tn_jinja_render(&job, template->syntax);
    tn_arena_free(&values);
    *text = job.output;
    return status == TN_OK ? TN_OK : blame_template(template, error);
}

static tn_status recognise(tn_chat_template *template, tn_error *error) {
    static const tn_message probe[] = {{"user", "?", 1}, {"assistant", "=?=", 3}};
    tn_pile rendered;
    const tn_status status =
        render(template, &(tn_chat){.messages = probe, .count = TN_COUNT(probe)}, false, &rendered, error);
    const tn_slice text = tn_pile_text(&rendered);
    for (const struct format *format = formats; status == TN_OK && format < formats + TN_COUNT(formats); format++) {
        const tn_slice closer = format->closer
                                    ? tn_slice_of(format->closer)
                                    : tn_json_text(tn_tokenizer_named_tokens(template->tokenizer), "eos_token");
        const int64_t start = tn_find(text, 0, tn_slice_of(format->opener));
        const int64_t answer = start < 0 ? -1 : tn_find(text, start, content_of(&probe[1]));
        if (answer < 0 || !closer.bytes || closer.bytes > TN_LONGEST_SOUGHT || tn_find(text, answer, closer) < 0)
            continue;
        template->adds_turn = tn_find(text, start, closer) < answer;
        template->opener = tn_slice_of(format->opener);
        template->closer = closer;
        template->closer_id = tn_tokenizer_id(template->tokenizer, closer);
        if (format->marker && tn_tokenizer_id(template->tokenizer, tn_slice_of(format->marker)) < 0)
            tn_say("warning: the chat template of %s writes %s, which is not one of its tokens; the template may be "
                   "another model's",
                   template->folder, format->marker);
        break;
    }
    free(rendered.items);
    if (status != TN_OK || template->closer.bytes) return status;
    return tn_refuse(error,
                     "the chat template of %s is not of the ChatML, Llama 3 or [INST] format; write the chats out as "
                     "prompt and completion",
                     template->folder);
}

static tn_status decode_all(const tn_chat_template *template, const tn_ids *ids, tn_pile *text, tn_error *error) {
    for (int64_t i = 0; i < ids->count; i++)
        TN_TRY(tn_pile_write(text, tn_tokenizer_bytes(template->tokenizer, ids->items[i]), error));
    return TN_OK;
}

static tn_status decode_opener(tn_chat_template *template, tn_error *error) {
    const tn_text opener = {.text = template->opener.at, .bytes = template->opener.bytes};
    tn_ids ids;
    tn_pile text = {0};
    TN_TRY(tn_tokenizer_encode(template->tokenizer, &opener, TN_CONTINUES, &ids, error));
    if (decode_all(template, &ids, &text, error) == TN_OK)
        template->decoded_opener = tn_keep(&template->arena, tn_pile_text(&text));
    free(ids.items);
    free(text.items);
    return error->status;
}

static tn_status parse_template(tn_chat_template *template, tn_error *error) {
    const tn_slice source = template->source;
    if (!source.bytes)
        return tn_refuse(error,
                         "%s has no chat template (in chat_template.jinja or tokenizer_config.json); use a chat "
                         "model's tokenizer, or plain text",
                         template->folder ? template->folder : "a built-in tokenizer");
    if (source.bytes > MOST_MIB << 20)
        return tn_refuse(error, "the chat template of %s is longer than %d MiB", template->folder, MOST_MIB);
    if (!(template->syntax = tn_jinja_parse(&template->arena, source))) return blame_template(template, error);
    TN_TRY(recognise(template, error));
    return decode_opener(template, error);
}

static tn_status prepare(tn_chat_template *template, tn_error *error) {
    pthread_mutex_lock(&template->preparing);
    template->arena.error = error;
    if (!template->ready) template->ready = parse_template(template, error) == TN_OK;
    template->arena.error = NULL;
    pthread_mutex_unlock(&template->preparing);
    return template->ready ? TN_OK : tn_failure(error);
}

static tn_status encode_messages(tn_chat_template *template, const tn_chat *chat, bool prompting, tn_ids *ids,
                                 tn_error *error) {
    TN_TRY(prepare(template, error));
    for (const tn_message *message = chat->messages; message < chat->messages + chat->count; message++)
        TN_TRY(tn_check_utf8(&(tn_text){.text = message->content, .bytes = message->bytes}, error));
    tn_pile rendered;
    tn_status status = render(template, chat, prompting, &rendered, error);
    const tn_slice text = tn_pile_text(&rendered);
    if (status == TN_OK)
        status =
            tn_tokenizer_encode(template->tokenizer, &(tn_text){.text = text.at, .bytes = text.bytes}, 0, ids, error);
    free(rendered.items);
    return status;
}

tn_status tn_chat_encode_prompt(tn_chat_template *template, const tn_text *prompt, tn_ids *ids, tn_error *error) {
    const tn_message message = {"user", prompt->text, prompt->bytes};
    *ids = (tn_ids){0};
    if (encode_messages(template, &(tn_chat){.messages = &message, .count = 1}, true, ids, error) == TN_OK)
        return TN_OK;
    return tn_locate_in_text(error, prompt, -1);
}

static int64_t occurrences(tn_slice text, tn_slice part) {
    int64_t count = 0;
    for (int64_t at = 0; (at = tn_find(text, at, part)) >= 0; at += part.bytes) count++;
    return count;
}

// Where the `count`th `marker` from `at` on ends, or -1.
static int64_t pass(tn_slice text, int64_t at, tn_slice marker, int64_t count) {
    for (; at >= 0 && count > 0; count--)
        if ((at = tn_find(text, at, marker)) >= 0) at += marker.bytes;
    return at;
}

// Turns are found in the decoded text, where each token's place is known. Markers that messages quote are passed over.
static tn_status mark_turns(const tn_chat_template *template, const tn_chat *chat, tn_slice text, const tn_ids *ids,
                            int32_t *targets, tn_error *error) {
    if (template->adds_turn)
        return tn_refuse(error,
                         "the chat template of %s adds an assistant's turn of its own, which is not implemented; move "
                         "that turn into the chats, with \"weight\": 0",
                         template->folder);
    int64_t end = 0, quoted = 0, token = 0, token_start = 0;
    for (const tn_message *message = chat->messages; message < chat->messages + chat->count; message++) {
        if (strcmp(message->role, "assistant") != 0) {
            quoted += occurrences(content_of(message), template->opener);
            continue;
        }
        const int64_t start = pass(text, end, template->decoded_opener, quoted + 1);
        end = pass(text, start, template->closer, occurrences(content_of(message), template->closer) + 1);
        if (end < 0)
            return tn_refuse(error,
                             "the chat template does not give message %td a turn of its own; let the roles alternate",
                             message - chat->messages + 1);
        for (quoted = 0; token < ids->count && token_start < end; token++) {
            token_start += tn_tokenizer_bytes(template->tokenizer, ids->items[token]).bytes;
            if (token_start > start) targets[token] = ids->items[token];
        }
        if (ids->items[token - 1] != template->closer_id)
            return tn_refuse(error,
                             "the chat template of %s ends a turn with %.*s, which does not become one token, so the "
                             "model could not stop there; make it a special token that is neither normalized nor "
                             "split, or use the model's own template",
                             template->folder, TN_QUOTED(template->closer));
    }
    return TN_OK;
}

static tn_status find_targets(const tn_chat_template *template, const tn_chat *chat, const tn_ids *ids, tn_ids *targets,
                              tn_error *error) {
    if (!(targets->items = tn_allocate(error, ids->count, sizeof *targets->items))) return TN_FAILED;
    targets->count = ids->count;
    tn_pile decoded = {0};
    for (int64_t i = 0; i < ids->count; i++) targets->items[i] = TN_IGNORED_LABEL;
    tn_status status = decode_all(template, ids, &decoded, error);
    if (status == TN_OK) status = mark_turns(template, chat, tn_pile_text(&decoded), ids, targets->items, error);
    free(decoded.items);
    return status;
}

tn_status tn_chat_encode(tn_chat_template *template, const tn_chat *chat, tn_ids *ids, tn_ids *targets,
                         tn_error *error) {
    *ids = *targets = (tn_ids){0};
    if (encode_messages(template, chat, false, ids, error) == TN_OK &&
        find_targets(template, chat, ids, targets, error) == TN_OK)
        return TN_OK;
    free(ids->items);
    free(targets->items);
    *ids = *targets = (tn_ids){0};
    return tn_locate_in_text(error, &(tn_text){.path = chat->path, .line = chat->line, .one_line = 1}, -1);
}
