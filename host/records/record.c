#include "host/records/record.h"

#include <inttypes.h>

#include "host/formats/json_scanner.h"

enum { MOST_VALUES = 1000 * 1000, PARSING = JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL };

typedef struct source {
    tn_slice text;
    int64_t at;
    tn_json_scanner scanner;
} source;

static bool is_too_large(const source *from) {
    return from->at > TN_MOST_RECORD_BYTES || from->scanner.values > MOST_VALUES;
}

static size_t feed(void *out, size_t room, void *context) {
    source *from = context;
    if (is_too_large(from) || room < TN_JSON_PIECE || from->at == from->text.bytes) return 0;
    const tn_json_piece piece = tn_json_scan(&from->scanner, from->text.at + from->at, from->text.bytes - from->at);
    memcpy(out, piece.text, (size_t)piece.bytes);
    from->at += piece.taken;
    return (size_t)piece.bytes;
}

// The scanner changes only what Jansson refuses, so a text that is too short for its limits is first tried without it.
static json_t *load(source *from, json_error_t *problem) {
    const tn_slice text = from->text;
    json_t *value = text.bytes < MOST_VALUES ? json_loadb(text.at, (size_t)text.bytes, PARSING, problem) : NULL;
    from->scanner = (tn_json_scanner){.nan_is_null = true, .huge_is_real = true, .mends_surrogates = true};
    return value ? value : json_load_callback(feed, from, PARSING, problem);
}

static tn_status refuse_json(const tn_parsed_record *record, const source *from, const json_error_t *problem) {
    if (is_too_large(from))
        return tn_record_refuse(record, "this record has more than %d MiB or %d values", TN_MOST_RECORD_BYTES >> 20,
                                MOST_VALUES);
    if (!*problem->text) return tn_fail(record->error, "out of memory");
    const bool undecodable = json_error_code(problem) == json_error_invalid_utf8;
    if ((from->text.bytes > 1 && !from->text.at[1]) || (undecodable && record->untyped))
        return tn_record_refuse(record, "this is not UTF-8 text; convert the file");
    const char *key = strchr(problem->text, '"');
    if (record->untyped && key && json_error_code(problem) == json_error_duplicate_key)
        return tn_record_refuse(record, "the header names %.*s twice", (int)strlen(key) - 1, key);
    char line[40] = "";
    if (problem->line > 1) snprintf(line, sizeof line, ", on line %" PRId64, record->line + problem->line - 1);
    return tn_record_refuse(record, "this record is not valid JSON: %s%s%s", problem->text, line,
                            undecodable ? "; save the file as UTF-8" : "");
}

// People head a spreadsheet's column "Prompt" as readily as "prompt".
static const char *key_for(const tn_parsed_record *record, json_t *object, const char *name) {
    if (json_object_get(object, name)) return name;
    for (void *item = json_object_iter(object); record->untyped && item; item = json_object_iter_next(object, item))
        if (strcasecmp(json_object_iter_key(item), name) == 0) return json_object_iter_key(item);
    return NULL;
}

void tn_record_drop_ignored(const tn_parsed_record *record, json_t *object) {
    const tn_list *ignored = &record->recipe->options.ignore_fields;
    for (int64_t i = 0; i < ignored->count; i++) json_object_del(object, key_for(record, object, ignored->texts[i]));
}

// All columns are taken out before any is put back, so two may swap names.
static tn_status rename_columns(tn_parsed_record *record) {
    const tn_list *columns = &record->recipe->options.columns;
    json_t *fields = record->fields, *renamed = columns->count ? tn_record_keep(record, json_object()) : NULL;
    bool failed = false;
    for (int64_t i = 0; i < columns->count; i++) {
        const char *key = key_for(record, fields, columns->texts[i]);
        if (!key) continue;
        failed |= json_object_set(renamed, columns->keys[i], json_object_get(fields, key)) != 0;
        record->columns_found |= UINT64_C(1) << i;
    }
    for (int64_t i = 0; i < columns->count; i++) json_object_del(fields, key_for(record, fields, columns->texts[i]));
    tn_record_drop_ignored(record, fields);
    failed |= renamed && json_object_update(fields, renamed) != 0;
    return failed ? tn_fail(record->error, "out of memory") : record->error->status;
}

static tn_status fold_case(tn_parsed_record *record) {
    json_t *fields = record->fields, *folded = tn_record_keep(record, json_object());
    for (void *item = json_object_iter(fields); folded && item; item = json_object_iter_next(fields, item)) {
        char name[32] = "";
        const char *key = json_object_iter_key(item);
        for (size_t i = 0; strlen(key) < sizeof name && key[i]; i++)
            name[i] = (char)(key[i] >= 'A' && key[i] <= 'Z' ? key[i] - 'A' + 'a' : key[i]);
        if (json_object_set(folded, *name && !json_object_get(fields, name) ? name : key, json_object_iter_value(item)))
            return tn_fail(record->error, "out of memory");
    }
    record->fields = folded;
    return record->error->status;
}

tn_status tn_record_parse(tn_parsed_record *record, tn_slice text) {
    json_error_t problem;
    source from = {.text = text};
    json_t *value = load(&from, &problem);
    if (!value) return refuse_json(record, &from, &problem);
    record->mended = from.scanner.mended;
    if (!(record->fields = tn_record_keep(record, value))) return TN_FAILED;
    if (!json_is_object(value))
        return tn_record_refuse(record, "a record must be a JSON object, such as {\"text\": \"...\"}");
    TN_TRY(rename_columns(record));
    return record->untyped ? fold_case(record) : TN_OK;
}

void tn_record_close(tn_parsed_record *record) {
    json_decref(record->made);
    record->made = record->fields = NULL;
}

json_t *tn_field_of(const json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool tn_field_is_empty(const json_t *value) {
    if (json_is_string(value)) return !json_string_length(value) || tn_spells(tn_json_slice(value), "[]");
    return (json_is_array(value) || json_is_object(value)) && !json_array_size(value) && !json_object_size(value);
}

json_t *tn_record_keep(tn_parsed_record *record, json_t *value) {
    if (!record->made) record->made = json_array();
    return json_array_append_new(record->made, value) == 0 ? value : tn_fail_null(record->error, "out of memory");
}

json_t *tn_record_list(tn_parsed_record *record, const json_t *object, const char *name) {
    json_t *value = tn_field_of(object, name);
    if (json_is_array(value)) return value;
    json_error_t problem;
    source from = {.text = tn_json_slice(value)};
    json_t *spelt = load(&from, &problem);
    if (spelt && !tn_record_keep(record, spelt)) return NULL;
    record->mended |= from.scanner.mended != 0;
    if (json_is_array(spelt)) return spelt;
    if (!spelt && !*problem.text) return tn_fail_null(record->error, "out of memory");
    (void)tn_record_refuse(record, "\"%s\" must be a list%s", name,
                           tn_starts_with(from.text, tn_slice_of("["))
                               ? ", and this text is not one in JSON; write it with json.dumps"
                               : ""); // NULL stands for it
    return NULL;
}

tn_text tn_record_text(const tn_parsed_record *record, tn_slice string) {
    return (tn_text){string.at, string.bytes, record->path, record->line, 1};
}
