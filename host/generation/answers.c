#include "host/generation/answers.h"

#include "host/base/console.h"
#include "host/formats/json.h"
#include "host/records/chats.h"
#include "host/records/source.h"

#include <inttypes.h>
#include <stdlib.h>

enum { USUAL_BATCH_SIZE = 16, READ_BYTES = 64 << 10 };

typedef struct prompt_file {
    const tn_questions *questions;
    tn_engine *engine; // whose scope has the prompts' ids
    tn_recipe recipe;
    uint64_t key;
    json_t *records;
    tn_prompt *prompts; // malloc'ed: one for each record
} prompt_file;

// A record that was made for training ends with an answer, which the model is to give in its place.
static json_t *unanswered(json_t *messages) {
    const size_t count = json_array_size(messages);
    if (count > 1 && tn_spells(tn_json_text(json_array_get(messages, count - 1), "role"), "assistant"))
        json_array_remove(messages, count - 1);
    return messages;
}

static tn_status read_ids(tn_parsed_record *record, tn_ids *ids) {
    const json_t *list = tn_record_list(record, record->fields, "input_ids");
    ids->count = (int64_t)json_array_size(list);
    if (!list || !(ids->items = tn_allocate(record->error, ids->count, sizeof(int32_t))))
        return tn_failure(record->error);
    for (int64_t i = 0, id; i < ids->count; i++) {
        if (!tn_json_integer(json_array_get(list, (size_t)i), &id) || id < 0 ||
            id >= tn_tokenizer_size(record->recipe->tokenizer))
            return tn_record_refuse(record, "\"input_ids\" must be a list of the tokenizer's ids");
        ids->items[i] = (int32_t)id;
    }
    return TN_OK;
}

// The forms are those of training, in the same order.
static tn_status encode(tn_parsed_record *record, bool as_turn, tn_document *document) {
    json_t *fields = record->fields, *text = tn_field_of(fields, "prompt") ?: tn_field_of(fields, "text"), *messages;
    tn_ids *ids = &document->rows->ids;
    if (tn_field_of(fields, "input_ids")) return read_ids(record, ids);
    if (tn_field_of(fields, "messages"))
        messages = unanswered(tn_chat_messages(record, "messages"));
    else if (json_is_array(tn_field_of(fields, "prompt")))
        messages = tn_chat_messages(record, "prompt");
    else if (json_is_string(text) && !as_turn)
        return tn_document_encode(record, document, tn_json_slice(text), TN_ADD_SPECIAL_TOKENS, ids);
    else if (json_is_string(text))
        messages = tn_chat_of(record, "user", text);
    else if (tn_field_of(fields, "conversations"))
        messages = unanswered(tn_chat_from_sharegpt(record));
    else if (tn_field_of(fields, "instruction") && json_object_set_new(fields, "output", json_string("")) == 0)
        messages = unanswered(tn_chat_from_alpaca(record));
    else
        return tn_record_refuse(record, "a record needs \"prompt\", as a string or a list of messages, or else "
                                        "\"messages\", \"text\", \"conversations\", \"instruction\" or \"input_ids\"");
    return tn_chat_prompt(record, messages, document, ids);
}

// The record is kept as it was written, since encoding changes its messages.
static tn_status add_record(prompt_file *file, tn_parsed_record *record, tn_slice line) {
    tn_error *error = record->error;
    const int64_t index = (int64_t)json_array_size(file->records);
    TN_TRY(tn_record_parse(record, line));
    TN_TRY(tn_grow(error, &file->prompts, index, sizeof *file->prompts));
    if (json_array_append_new(file->records, json_deep_copy(record->fields)) != 0)
        return tn_fail(error, "out of memory");
    tn_document document = {0};
    const tn_status status = encode(record, file->questions->chat, &document);
    const tn_ids ids = document.rows->ids;
    file->prompts[index] = (tn_prompt){.ids = tn_scope_own(file->engine, ids.items, free),
                                       .count = ids.count,
                                       .chat = file->questions->chat || tn_has_note(&document, TN_NOTE_CHAT),
                                       .random = {tn_key(file->key, (uint64_t)index), 0}};
    return status == TN_OK && !ids.count ? tn_record_refuse(record, "the prompt is empty") : error->status;
}

static tn_status add_lines(prompt_file *file, tn_slice text) {
    for (int64_t start = 0, number = 1, end; start < text.bytes; start = end + 1, number++) {
        const char *line_end = memchr(text.at + start, '\n', (size_t)(text.bytes - start));
        end = line_end ? line_end - text.at : text.bytes;
        while (start < end && text.at[start] && strchr(" \t\r", text.at[start])) start++;
        if (start == end) continue;
        tn_parsed_record record = {&file->recipe, file->engine->error, file->questions->path, .line = number};
        const tn_status status = add_record(file, &record, tn_between(text, start, end));
        tn_record_close(&record);
        TN_TRY(status);
    }
    return TN_OK;
}

static tn_status read_file(prompt_file *file) {
    tn_error *error = file->engine->error;
    tn_source source = {file->questions->path, .arena.error = error};
    tn_pile text = {0};
    char *part = tn_arena_allocate(&source.arena, READ_BYTES, 1);
    for (int64_t bytes; part && (bytes = tn_source_read(&source, part, READ_BYTES, 0)) > 0;)
        (void)tn_pile_write(&text, (tn_slice){part, bytes}, error); // the next read sees its failure
    const tn_status status = error->status ?: add_lines(file, tn_pile_text(&text));
    tn_arena_free(&source.arena);
    free(text.items);
    return status;
}

static tn_status print_record(json_t *record, const tn_completion *completion, FILE *stream, tn_error *error) {
    json_t *ids = json_array();
    bool failed = false;
    for (int64_t i = 0; i < completion->count; i++)
        failed |= json_array_append_new(ids, json_integer(completion->ids[i])) != 0;
    failed |=
        json_object_update_new(record, json_pack("{s:s%,s:s,s:o}", "completion", completion->text,
                                                 (size_t)completion->bytes, "finish_reason",
                                                 completion->stopped ? "stop" : "length", "completion_ids", ids)) != 0;
    char *line = failed ? NULL : tn_json_dump(record, JSON_COMPACT);
    if (!line) return tn_fail(error, "out of memory");
    fprintf(stream, "%s\n", line);
    free(line);
    return TN_OK;
}

static tn_status answer_batch(const prompt_file *file, tn_generator *generator, int64_t first, int64_t count,
                              FILE *stream) {
    const tn_completion *const *completions = tn_generate(generator, file->prompts + first, count);
    for (int64_t i = 0; completions && i < count; i++)
        TN_TRY(print_record(json_array_get(file->records, (size_t)(first + i)), completions[i], stream,
                            file->engine->error));
    return file->engine->error->status;
}

static tn_status answer_file(prompt_file *file, tn_generator *generator, FILE *stream) {
    TN_TRY(read_file(file));
    const int64_t count = (int64_t)json_array_size(file->records), size = generator->sampling.batch_size;
    if (!count) return tn_refuse(file->engine->error, "%s has no records", file->questions->path);
    for (int64_t first = 0; first < count && fflush(stream) == 0; first += size)
        TN_TRY(TN_SCOPED(file->engine, answer_batch(file, generator, first, tn_min(size, count - first), stream)));
    const tn_pass_totals prefill = generator->prefill, decode = generator->decode;
    if (fflush(stream) == 0)
        tn_say("done    prefill of %" PRId64 " tokens in %.3f s, decoding of %" PRId64 " in %.3f s", prefill.tokens,
               prefill.seconds, decode.tokens, decode.seconds);
    return TN_OK;
}

tn_status tn_print_answers(tn_model *model, tn_tokenizer *tokenizer, tn_chat_template *template,
                           const tn_questions *questions, FILE *stream) {
    tn_engine *engine = model->instance->caller.engine;
    const uint64_t key = tn_key_text(model->instance->list->seed, "generate");
    tn_generator generator = {model, tokenizer, template, questions->sampling, .echo = questions->path ? NULL : stream};
    tn_generation_config how;
    TN_TRY(tn_generator_settings(&generator, &how));
    if (!how.do_sample && (questions->sampling.top_k > 0 || questions->sampling.top_p > 0))
        tn_say("warning: --top-k and --top-p have no effect, because the likeliest token is always taken; to sample, "
               "give a --temperature above 0");
    if (!questions->path) {
        const tn_prompt prompt = {.text = questions->prompt, .chat = questions->chat, .random = {tn_key(key, 0), 0}};
        return TN_SCOPED(engine, tn_generate(&generator, &prompt, 1));
    }
    if (!generator.sampling.batch_size) generator.sampling.batch_size = USUAL_BATCH_SIZE;
    prompt_file file = {
        questions, engine, {.tokenizer = tokenizer, .chat_template = template}, key, .records = json_array()};
    const tn_status status = TN_SCOPED(engine, answer_file(&file, &generator, stream));
    json_decref(file.records);
    free(file.prompts);
    return status;
}
