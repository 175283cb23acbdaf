// One record, parsed, with its columns renamed and the fields that the run ignores taken out. Nothing here is shared
// between records, so each thread may work on its own.
#pragma once

#include <tenter/model_config.h>
#include <tenter/records.h>

#include "host/chat/chat.h"

// What turns records into tokens. It does not change while they are read.
typedef struct tn_recipe {
    tn_records options;
    tn_tokenizer *tokenizer; // NULL if the run has none, which records of ids do not need
    tn_chat_template *chat_template;
    tn_error no_tokenizer; // why it has none
    bool classifies;       // the model does; otherwise a text's label is just another column
    bool prompts;          // the run generates its completions, so every record is read as a prompt
    const char *task;      // the model's, unless that is to predict the next token or is unknown here
} tn_recipe;

static inline bool tn_recipe_is_for(const tn_recipe *recipe, const char *task) {
    return recipe->task && strcmp(recipe->task, task) == 0;
}

typedef struct tn_parsed_record {
    const tn_recipe *recipe;
    tn_error *error;
    const char *path;
    int64_t line;
    bool untyped;

    // tn_record_parse sets these.
    json_t *fields;
    json_t *made;           // a list that owns what was made of the fields
    bool mended;            // half of a surrogate pair has become U+FFFD
    uint64_t columns_found; // a bit for each of the option `columns`
} tn_parsed_record;

// Close the record whatever the status.
tn_status tn_record_parse(tn_parsed_record *record, tn_slice text);
void tn_record_close(tn_parsed_record *record);

// Fails as bad input, with the record's file and line.
#define tn_record_refuse(record, ...) (tn_report((record)->error, TN_BAD_INPUT, __VA_ARGS__), tn_record_locate(record))
static inline tn_status tn_record_locate(const tn_parsed_record *record) {
    (void)tn_locate_in_text(record->error, &(tn_text){.path = record->path, .line = record->line, .one_line = 1},
                            -1); // it gives the status below
    return tn_failure(record->error);
}

// NULL for one that is absent or null: tables hold null in the columns that a row does not use.
json_t *tn_field_of(const json_t *object, const char *name);
// Whether it is "", "[]", [] or {}, which tables hold there too.
bool tn_field_is_empty(const json_t *value);
// Has the record own `value`, which is NULL if making it failed. Gives it, or NULL after a failure.
json_t *tn_record_keep(tn_parsed_record *record, json_t *value);
// A field that must be a list, which may be kept as JSON in a string. NULL after a failure.
json_t *tn_record_list(tn_parsed_record *record, const json_t *object, const char *name);
// Takes the ignored fields out of a message.
void tn_record_drop_ignored(const tn_parsed_record *record, json_t *object);
// A string as text to tokenize.
tn_text tn_record_text(const tn_parsed_record *record, tn_slice string);
