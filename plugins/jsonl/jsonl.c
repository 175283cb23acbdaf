// JSON objects, one after another or as the items of an array. This finds where each ends; the host parses them.
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <tenter/records.h>

enum { READ_BYTES = 64 << 10 };

typedef struct input {
    tn_instance *self;
    const tn_record_file *file;
    char *text; // malloc'ed; it holds all of the record under way, from `start` on
    int64_t start, at, filled, capacity, line;
    tn_status status;
    bool in_array;
} input;

static bool fill(input *in) {
    if (in->status != TN_OK) return false;
    if (in->start) memmove(in->text, in->text + in->start, (size_t)(in->filled -= in->start));
    in->at -= in->start;
    in->start = 0;
    if (in->capacity - in->filled < READ_BYTES) {
        char *grown = realloc(in->text, (size_t)(in->capacity = 2 * in->filled + READ_BYTES));
        if (!grown) in->status = in->self->host->fail(in->self, TN_FAILED, "out of memory");
        if (!grown) return false;
        in->text = grown;
    }
    const int64_t bytes = in->file->read(in->file, in->text + in->filled, READ_BYTES, 0);
    if (bytes < 0) in->status = TN_FAILED;
    in->filled += bytes > 0 ? bytes : 0;
    return bytes > 0;
}

static int take(input *in) {
    if (in->at == in->filled && (in->at - in->start > TN_MOST_RECORD_BYTES || !fill(in))) return EOF;
    const int byte = (uint8_t)in->text[in->at++];
    in->line += byte == '\n';
    return byte;
}

// False if the text is no JSON, since a string has no line end in it.
static bool pass_string(input *in) {
    for (int byte = 0; byte != '"';) {
        const char *next = in->text + in->at, *end = in->text + in->filled;
        while (next < end && *next != '"' && *next != '\\' && *next != '\n') next++;
        in->at = next - in->text;
        if ((byte = take(in)) == EOF || byte == '\n' || (byte == '\\' && take(in) == EOF)) return false;
    }
    return true;
}

// One that is not closed is emitted too, so that the parser says what is wrong with it.
static tn_status emit_object(input *in) {
    const int64_t line = in->line;
    for (int64_t depth = 1; depth;) {
        const int byte = take(in);
        if (byte == EOF || (byte == '"' && !pass_string(in))) break;
        depth += (byte == '{') - (byte == '}');
    }
    const tn_raw_record record = {sizeof record, in->text + in->start, in->at - in->start, .line = line};
    return in->status != TN_OK ? in->status : in->file->emit(in->file, &record);
}

static tn_status refuse(const input *in, const char *problem) {
    return in->self->host->fail(in->self, TN_BAD_INPUT, "%s:%" PRId64 ": %s", in->file->path, in->line, problem);
}

// One piece of what may stand between records. Files that were joined have byte-order marks there.
static tn_status pass_between(input *in, int byte) {
    if (byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n' || (byte == ',' && in->in_array)) return TN_OK;
    if (byte == 0xef && take(in) == 0xbb && take(in) == 0xbf) return TN_OK;
    if (byte == (in->in_array ? ']' : '[')) {
        in->in_array = !in->in_array;
        return TN_OK;
    }
    return refuse(in, byte == 0 || byte >= 0xfe ? "this is not UTF-8 text; convert the file"
                                                : "a record must be a JSON object, such as {\"text\": \"...\"}");
}

static tn_status scan(tn_instance *self, const tn_record_file *file) {
    input in = {self, file, .line = 1};
    for (int byte; in.status == TN_OK && (byte = take(&in)) != EOF; in.start = in.at)
        in.status = byte == '{' ? emit_object(&in) : pass_between(&in, byte);
    free(in.text);
    return in.status == TN_OK && in.in_array ? refuse(&in, "the file ends inside an array, so it is truncated")
                                             : in.status;
}

static tn_status create(tn_instance *self) { return tn_records_create(self, scan); }

static const tn_option options[] = {TN_RECORD_OPTIONS};
static const tn_dataset_table dataset_table = {TN_RECORD_SLOTS};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "jsonl",
    .version = "1.0",
    .summary = "records as JSON lines, or in a JSON array",
    .state_size = sizeof(tn_records),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
