// chat -> conversation.c -> text and trace -> turns.c -> flags of bytes -> token_flags.c -> targets
#include "host/chat/chat.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/chat/token_flags.h"
#include "host/chat/turns.h"

enum { MOST_MIB = 1 }; // the longest real templates have 20 KB

// A folder may have a second template for chats with tools.
typedef struct variant {
    tn_slice source;
    _Atomic bool ready; // after that nothing here changes
    tn_renderer renderer;
    tn_turn_style style;
    int32_t end_id; // or -1
    tn_error unfit; // why it cannot be trained with, though it may still make prompts
} variant;

struct tn_chat_template {
    tn_tokenizer *tokenizer;
    const char *folder; // the tokenizer's, as is the config
    const json_t *config;
    pthread_mutex_t preparing; // guards the arena, and each variant until it is ready
    tn_arena arena;
    variant plain, for_tools;
    _Atomic bool warned_of_style, warned_of_loss;
};

static tn_slice named_source(const json_t *given, const char *name) {
    tn_slice source = tn_slice_of("");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (tn_spells(tn_json_text(json_array_get(given, i), "name"), name))
            source = tn_json_text(json_array_get(given, i), "template");
    return source;
}

// There is one template, or a list of named ones.
static void read_sources(tn_chat_template *template) {
    const json_t *given = json_object_get(template->config, "chat_template");
    template->plain.source = json_is_array(given) ? named_source(given, "default") : tn_json_slice(given);
    template->for_tools.source = named_source(given, "tool_use");
}

tn_chat_template *tn_chat_template_new(tn_tokenizer *tokenizer, tn_error *error) {
    tn_chat_template *template = tn_allocate(error, 1, sizeof *template);
    if (!template) return NULL;
    *template = (tn_chat_template){tokenizer, tn_tokenizer_folder(tokenizer), tn_tokenizer_config(tokenizer),
                                   .preparing = PTHREAD_MUTEX_INITIALIZER, .arena = {.error = error}};
    read_sources(template);
    template->arena.error = NULL;
    if (error->status == TN_OK) return template;
    tn_chat_template_free(template);
    return NULL;
}

void tn_chat_template_free(tn_chat_template *template) {
    if (template) tn_arena_free(&template->arena);
    free(template);
}

tn_slice tn_chat_template_source(const tn_chat_template *template) { return template->plain.source; }
tn_slice tn_chat_template_tools_source(const tn_chat_template *template) { return template->for_tools.source; }

int32_t tn_chat_turn_end(const tn_chat_template *template) {
    return template->plain.ready ? template->plain.end_id : template->for_tools.ready ? template->for_tools.end_id : -1;
}

// ---- Preparing a template ----

static tn_status blame(const tn_chat_template *template, tn_error *error) {
    tn_locate(error, "the chat template of %s", template->folder);
    return tn_failure(error);
}

static tn_status parse(tn_chat_template *template, variant *used, tn_error *error) {
    if (!used->source.bytes)
        return tn_refuse(error,
                         "%s has no chat template (in chat_template.jinja or tokenizer_config.json); use a chat "
                         "model's tokenizer, or plain text",
                         template->folder ? template->folder : "a built-in tokenizer");
    if (used->source.bytes > MOST_MIB << 20)
        return tn_refuse(error, "the chat template of %s is longer than %d MiB", template->folder, MOST_MIB);
    used->renderer = (tn_renderer){tn_jinja_parse(&template->arena, used->source),
                                   .tokens = tn_tokenizer_named_tokens(template->tokenizer)};
    if (!used->renderer.syntax) return blame(template, error);
    used->unfit = (tn_error){0};
    template->arena.error = &used->unfit;
    if (tn_turns_learn(&template->arena, &used->renderer, used == &template->for_tools, &used->style) == TN_OK &&
        !used->style.end.bytes)
        tn_report(&used->unfit, TN_BAD_INPUT, "it ends a turn with no token, so the model could not stop there");
    used->end_id = used->unfit.status == TN_OK ? tn_tokenizer_id(template->tokenizer, used->style.end) : -1;
    return used->unfit.status == TN_FAILED ? tn_fail(error, "%s", used->unfit.message) : TN_OK;
}

static const variant *prepare(tn_chat_template *template, const tn_conversation *chat, tn_error *error) {
    const bool has_tools = json_is_array(json_object_get(chat->record, "tools"));
    variant *used = has_tools && template->for_tools.source.bytes ? &template->for_tools : &template->plain;
    if (used->ready) return used;
    pthread_mutex_lock(&template->preparing);
    template->arena.error = error;
    const bool ready = used->ready || parse(template, used, error) == TN_OK;
    used->ready = ready;
    template->arena.error = NULL;
    pthread_mutex_unlock(&template->preparing);
    return ready ? used : NULL;
}

// ---- Warnings ----

static void warn_of_style(tn_chat_template *template, const tn_turn_style *style) {
    if (template->warned_of_style || atomic_exchange(&template->warned_of_style, true)) return;
    const tn_slice marker = tn_leading_marker(style->header);
    if (tn_starts_with(marker, tn_slice_of("<|")) && tn_tokenizer_id(template->tokenizer, marker) < 0)
        tn_say("warning: the chat template of %s writes %.*s, which is not one of its tokens; the template may be "
               "another model's",
               template->folder, TN_QUOTED(marker));
    if (!style->ends_last_turn)
        tn_say("warning: the chat template of %s does not end a chat's last turn, so only a turn that another follows "
               "teaches the model to stop",
               template->folder);
}

static const char *unnamed_member(tn_slice source, const json_t *object, const char *const *keys, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const json_t *value = json_object_get(object, keys[i]);
        if ((json_array_size(value) || json_object_size(value) || json_string_length(value)) &&
            !memmem(source.at, (size_t)source.bytes, keys[i], strlen(keys[i])))
            return keys[i];
    }
    return NULL;
}

// Whether a part was written for the message, or its content is somewhere else, as a system prompt's often is.
static bool shows(const tn_rendered *rendered, const json_t *message, size_t number) {
    const tn_text_span *parts = rendered->trace.parts.items;
    for (int64_t i = 0; i < rendered->trace.parts.count; i++)
        if ((size_t)parts[i].message == number) return true;
    tn_slice content = tn_json_text(message, "content");
    while (content.bytes && (uint8_t)*content.at <= ' ') content = tn_between(content, 1, content.bytes);
    int64_t word = 0;
    while (word < content.bytes && content.at[word] > ' ' && content.at[word] != '"') word++;
    return tn_find(tn_pile_text(&rendered->text), 0, tn_between(content, 0, tn_min(word, TN_LONGEST_SOUGHT))) >= 0;
}

// transformers drops these in silence.
static void warn_of_loss(tn_chat_template *template, const variant *used, const tn_conversation *chat,
                         const tn_rendered *rendered) {
    static const char *const of_chat[] = {"tools", "documents"};
    static const char *const of_message[] = {"tool_calls", "function_call", "reasoning_content", "reasoning",
                                             "thinking"};
    if (template->warned_of_loss) return;
    const json_t *messages = tn_conversation_messages(chat);
    const char *key = unnamed_member(used->source, chat->record, of_chat, TN_COUNT(of_chat)), *role = NULL;
    for (size_t i = 0; !key && !role && i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        key = unnamed_member(used->source, message, of_message, TN_COUNT(of_message));
        if (!tn_message_has_role(message, "user") && !tn_message_has_role(message, "assistant") &&
            !shows(rendered, message, i + 1))
            role = tn_json_text(message, "role").at;
    }
    if ((key || role) && !atomic_exchange(&template->warned_of_loss, true))
        tn_say("warning: the chat template of %s leaves out %s\"%.60s\", so the model does not see that",
               template->folder, key ? "a chat's " : "a message with the role ", key ? key : role);
}

// ---- Encoding ----

typedef struct encoding {
    const variant *used;
    tn_conversation chat;
    tn_rendered rendered;
    uint8_t *flags; // of each byte, and then of each token
    tn_ids ids, targets;
} encoding;

static tn_status encode_text(tn_chat_template *template, bool prompting, encoding *job, tn_error *error) {
    if (!(job->used = prepare(template, &job->chat, error))) return tn_failure(error);
    const int64_t count = (int64_t)json_array_size(tn_conversation_messages(&job->chat));
    if (tn_conversation_render(&job->chat, &job->used->renderer, count, prompting, &job->rendered, error) != TN_OK)
        return blame(template, error);
    const tn_slice text = tn_pile_text(&job->rendered.text);
    return tn_tokenizer_encode(template->tokenizer, &(tn_text){.text = text.at, .bytes = text.bytes}, 0, &job->ids,
                               error);
}

static tn_status refuse_end(const tn_chat_template *template, const variant *used, tn_error *error) {
    return tn_refuse(error,
                     "the chat template of %s ends a turn with %.*s, which does not become one token, so the model "
                     "could not stop there; make it a special token that is neither normalized nor split, or use the "
                     "model's own template",
                     template->folder, TN_QUOTED(used->style.end));
}

static tn_status find_targets(tn_chat_template *template, encoding *job, tn_error *error) {
    const variant *used = job->used;
    const tn_slice text = tn_pile_text(&job->rendered.text);
    if (used->unfit.status != TN_OK)
        return tn_refuse(error, "the chat template of %s: %s", template->folder, used->unfit.message);
    if (used->end_id < 0) return refuse_end(template, used, error);
    job->flags = tn_allocate(error, text.bytes + job->ids.count, 1);
    job->targets = (tn_ids){tn_allocate(error, job->ids.count, sizeof(int32_t)), job->ids.count};
    if (!job->flags || !job->targets.items) return TN_FAILED;
    if (tn_turns_find(&used->style, &used->renderer, template->tokenizer, &job->chat, &job->rendered, job->flags,
                      error) != TN_OK)
        return blame(template, error);
    uint8_t *of_tokens = job->flags + text.bytes;
    TN_TRY(tn_flag_tokens(template->tokenizer, text, job->flags, &job->ids, of_tokens, error));
    for (int64_t i = 0; i < job->ids.count; i++) {
        const bool ends = of_tokens[i] & TN_BYTE_END && (i + 1 == job->ids.count || !(of_tokens[i + 1] & TN_BYTE_END));
        if (ends && job->ids.items[i] != used->end_id) return refuse_end(template, used, error);
        job->targets.items[i] = of_tokens[i] & TN_BYTE_TARGET ? job->ids.items[i] : TN_IGNORED_LABEL;
    }
    warn_of_style(template, &used->style);
    warn_of_loss(template, used, &job->chat, &job->rendered);
    return TN_OK;
}

// Of `chat`, or else of `parsed`. Without `targets`, it is a prompt.
static tn_status encode(tn_chat_template *template, const tn_chat *chat, json_t *parsed, tn_ids *ids, tn_ids *targets,
                        tn_error *error) {
    encoding job = {0};
    tn_status status =
        chat ? tn_conversation_read(chat, &job.chat, error) : tn_conversation_adopt(parsed, &job.chat, error);
    if (status == TN_OK) status = encode_text(template, !targets, &job, error);
    if (status == TN_OK && targets) status = find_targets(template, &job, error);
    tn_conversation_free(&job.chat);
    tn_rendered_free(&job.rendered);
    free(job.flags);
    *ids = status == TN_OK ? job.ids : (tn_ids){0};
    if (targets) *targets = status == TN_OK ? job.targets : (tn_ids){0};
    if (status != TN_OK) free(job.ids.items);
    if (status != TN_OK || !targets) free(job.targets.items);
    return status;
}

tn_status tn_chat_encode_prompt(tn_chat_template *template, const tn_text *prompt, tn_ids *ids, tn_error *error) {
    const tn_message message = {"user", prompt->text, prompt->bytes};
    if (encode(template, &(tn_chat){.messages = &message, .count = 1}, NULL, ids, NULL, error) == TN_OK) return TN_OK;
    return tn_locate_in_text(error, prompt, -1);
}

tn_status tn_chat_encode(tn_chat_template *template, const tn_chat *chat, tn_ids *ids, tn_ids *targets,
                         tn_error *error) {
    if (encode(template, chat, NULL, ids, targets, error) == TN_OK) return TN_OK;
    return tn_locate_in_text(error, &(tn_text){.path = chat->path, .line = chat->line, .one_line = 1}, -1);
}

tn_status tn_chat_encode_parsed(tn_chat_template *template, json_t *chat, tn_ids *ids, tn_ids *targets,
                                tn_error *error) {
    return encode(template, NULL, chat, ids, targets, error);
}
