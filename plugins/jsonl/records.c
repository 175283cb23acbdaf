#include "records.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

#include "json_scanner.h"

enum { MOST_MIB = 64, MOST_VALUES = 1000 * 1000 };

// The bytes that the buffer holds from here on, which are enough for the scanner. None at the file's end and after a
// failure.
static int64_t fill(records *in) {
    const tn_text_file *file = in->files[in->at.file];
    const int64_t left = file->bytes - in->at.offset, held = in->filled - in->next, room = sizeof in->buffer;
    if (in->status == TN_OK && held < TN_JSON_LOOK_AHEAD && held < left) {
        in->next = 0;
        in->filled = left < room ? left : room;
        in->status = tn_get_data(in->self)->read_text(in->self, file, in->buffer, in->at.offset, in->filled);
    }
    return in->status == TN_OK ? in->filled - in->next : 0;
}

static int peek(records *in) { return fill(in) ? (uint8_t)in->buffer[in->next] : EOF; }

static void pass(records *in, int64_t bytes) {
    for (in->at.offset += bytes; bytes > 0; bytes--) in->at.lines_before += in->buffer[in->next++] == '\n';
}

static int take(records *in) {
    const int byte = peek(in);
    pass(in, byte != EOF);
    return byte;
}

typedef struct source {
    records *in;
    tn_json_scanner scanner;
} source;

static bool is_too_large(const source *from) {
    return from->in->at.offset - from->in->start.offset > (int64_t)MOST_MIB << 20 || from->scanner.values > MOST_VALUES;
}

// A piece at a time, so that Jansson takes nothing that follows the object.
static size_t feed(void *out, size_t room, void *context) {
    source *from = context;
    const int64_t held = is_too_large(from) || room < TN_JSON_PIECE ? 0 : fill(from->in);
    if (!held) return 0;
    const tn_json_piece piece = tn_json_scan(&from->scanner, from->in->buffer + from->in->next, held);
    memcpy(out, piece.text, (size_t)piece.bytes);
    pass(from->in, piece.taken);
    return (size_t)piece.bytes;
}

tn_status records_refuse(const records *in, const char *problem) {
    in->self->host->fail(in->self, TN_BAD_INPUT, "%s:%" PRId64 ": %s", in->files[in->start.file]->path,
                         in->start.lines_before + 1, problem);
    return TN_BAD_INPUT;
}

static tn_status parse_record(records *in) {
    const size_t flags = JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    const bool unmarked_utf16 = in->next + 1 < in->filled && !in->buffer[in->next + 1];
    json_error_t problem;
    source from = {in, {.nan_is_null = true, .mends_surrogates = true}};
    in->record = json_load_callback(feed, &from, flags, &problem);
    in->mended = from.scanner.mended;
    if (in->record || in->status != TN_OK) return in->status;
    char message[sizeof problem.text + 96], line[40] = "";
    if (is_too_large(&from)) {
        snprintf(message, sizeof message, "this record has more than %d MiB or %d values", MOST_MIB, MOST_VALUES);
        return records_refuse(in, message);
    }
    if (!*problem.text) return in->self->host->fail(in->self, TN_FAILED, "out of memory");
    if (unmarked_utf16) return records_refuse(in, "this is not UTF-8 text; convert the file");
    const bool undecodable = json_error_code(&problem) == json_error_invalid_utf8;
    if (problem.line > 1) snprintf(line, sizeof line, ", on line %" PRId64, in->start.lines_before + problem.line);
    snprintf(message, sizeof message, "this record is not valid JSON: %s%s%s", problem.text, line,
             undecodable ? "; save the file as UTF-8" : "");
    return records_refuse(in, message);
}

// Passes one piece of what may stand between records. Files that were joined have byte-order marks there.
static tn_status pass_between(records *in) {
    const int byte = take(in);
    if (byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n' || (byte == ',' && in->at.in_array)) return TN_OK;
    if (byte == 0xef && take(in) == 0xbb && take(in) == 0xbf) return TN_OK;
    if (byte == (in->at.in_array ? ']' : '[')) {
        in->at.in_array = !in->at.in_array;
        return TN_OK;
    }
    return records_refuse(in, byte == 0 || byte >= 0xfe
                                  ? "this is not UTF-8 text; convert the file"
                                  : "a record must be a JSON object, such as {\"text\": \"...\"}");
}

void records_close(records *in) {
    json_decref(in->record);
    in->record = NULL;
}

tn_status records_next(records *in) {
    records_close(in);
    while (in->at.file < in->file_count) {
        const int byte = peek(in);
        in->start = in->at;
        if (in->status != TN_OK) return in->status;
        if (byte == '{') return parse_record(in);
        if (byte == EOF && in->at.in_array)
            return records_refuse(in, "the file ends inside an array, so it is truncated");
        if (byte == EOF)
            in->at = (place){.file = in->at.file + 1};
        else if (pass_between(in) != TN_OK)
            return TN_BAD_INPUT;
    }
    return TN_OK;
}

const json_t *records_field(const records *in, const json_t *object, const char *name) {
    for (int64_t i = 0; i < in->ignored.count; i++)
        if (strcmp(in->ignored.texts[i], name) == 0) return NULL;
    const json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

tn_text records_text(const records *in, const json_t *string) {
    return (tn_text){json_string_value(string), (int64_t)json_string_length(string), in->files[in->start.file]->path,
                     in->start.lines_before + 1, 1};
}
