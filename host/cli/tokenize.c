#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/base/console.h"
#include "host/chat/chat.h"
#include "host/cli/commands.h"
#include "host/formats/text_file.h"

// printf would take as long as the tokenizing.
static void print_number(int32_t number) {
    if (number < 0) putchar_unlocked('-');
    if ((number = abs(number)) >= 10) print_number(number / 10);
    putchar_unlocked('0' + number % 10);
}

static void print_and_free(const char *before, tn_ids ids, const char *after) {
    printf("%s[", before);
    for (int64_t i = 0; i < ids.count; i++) {
        if (i) putchar_unlocked(',');
        print_number(ids.items[i]);
    }
    printf("]%s", after);
    free(ids.items);
}

static tn_status print_ids(tn_tokenizer *tokenizer, const tn_text *text, bool chat, tn_error *error) {
    tn_ids ids;
    tn_chat_template *template = tn_chat_template_new(tokenizer, error);
    if (!template) return tn_failure(error);
    const tn_status status = chat ? tn_chat_encode_prompt(template, text, &ids, error)
                                  : tn_tokenizer_encode(tokenizer, text, 0, &ids, error);
    tn_chat_template_free(template);
    TN_TRY(status);
    print_and_free("", ids, "\n");
    return TN_OK;
}

// The text's line ends become terminators.
static tn_status print_chats(tn_tokenizer *tokenizer, char *text, const tn_text_file *file, tn_error *error) {
    if (memchr(text, 0, (size_t)file->bytes)) return tn_refuse(error, "%s has a NUL, so it is not JSON", file->path);
    tn_chat_template *template = tn_chat_template_new(tokenizer, error);
    tn_chat chat = {.size = sizeof chat, .path = file->path};
    while (error->status == TN_OK && (chat.json = strsep(&text, "\n"))) {
        tn_ids ids, labels;
        chat.line++;
        if (!chat.json[strspn(chat.json, " \t\r")] || tn_chat_encode(template, &chat, &ids, &labels, error) != TN_OK)
            continue;
        print_and_free("{\"input_ids\":", ids, ",");
        print_and_free("\"labels\":", labels, "}\n");
    }
    tn_chat_template_free(template);
    return error->status;
}

static tn_status check_ids(const tn_tokenizer *tokenizer, const json_t *ids, const char *path, tn_error *error) {
    if (!json_is_array(ids)) return tn_refuse(error, "%s does not hold a JSON array of ids", path);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const json_t *id = json_array_get(ids, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0 ||
            json_integer_value(id) >= tn_tokenizer_size(tokenizer))
            return tn_refuse(error, "%s: item %zu is not an id from 0 to %" PRId64, path, i + 1,
                             tn_tokenizer_size(tokenizer) - 1);
    }
    return TN_OK;
}

static tn_status print_text(const tn_tokenizer *tokenizer, const tn_text *file, tn_error *error) {
    json_error_t problem;
    json_t *ids = json_loadb(file->text, (size_t)file->bytes, 0, &problem);
    if (!ids) return tn_refuse(error, "%s:%d: %s", file->path, problem.line, problem.text);
    const bool valid = check_ids(tokenizer, ids, file->path, error) == TN_OK;
    tn_decoder *decoder = valid ? tn_decoder_new(tokenizer, false, error) : NULL;
    for (size_t i = 0; decoder && i <= json_array_size(ids) && error->status == TN_OK; i++) {
        int64_t bytes = 0;
        const json_t *id = json_array_get(ids, i);
        const char *part = id ? tn_decoder_add(decoder, (int32_t)json_integer_value(id), &bytes, error)
                              : tn_decoder_finish(decoder, &bytes, error);
        if (part) tn_print_text(stdout, part, bytes);
    }
    tn_decoder_free(decoder);
    json_decref(ids);
    return error->status;
}

static tn_status convert(tn_tokenizer *tokenizer, const tn_invocation *call, tn_arena *arena) {
    const tn_text_file *file = tn_text_file_open(arena, call->second_operand, 0);
    char *content = file ? tn_arena_allocate(arena, file->bytes + 1, 1) : NULL;
    if (!content) return tn_failure(arena->error);
    TN_TRY(tn_text_file_read(file, content, 0, file->bytes, arena->error));
    const tn_text text = {content, file->bytes, file->path, 1, 0};
    if (tn_flag_value(call, TN_FLAG_DECODE)) return print_text(tokenizer, &text, arena->error);
    if (tn_flag_value(call, TN_FLAG_MESSAGES)) return print_chats(tokenizer, content, file, arena->error);
    return print_ids(tokenizer, &text, tn_flag_value(call, TN_FLAG_CHAT), arena->error);
}

tn_status tn_command_tokenize(const tn_invocation *call, tn_error *error) {
    if (!tn_flag_value(call, TN_FLAG_DECODE) + !tn_flag_value(call, TN_FLAG_CHAT) +
            !tn_flag_value(call, TN_FLAG_MESSAGES) <
        2)
        return tn_refuse(error, "tokenize takes only one of --chat, --messages and --decode");
    tn_tokenizer *tokenizer = tn_tokenizer_open(call->operand, error);
    if (!tokenizer) return tn_failure(error);
    tn_arena arena = {.error = error};
    const tn_status status = convert(tokenizer, call, &arena);
    tn_arena_free(&arena);
    tn_tokenizer_free(tokenizer);
    return status;
}
