// Tables as spreadsheets save them. The first row that is not empty names the fields, and each after it is a record.
#include <inttypes.h>
#include <stdlib.h>

#include "rows.h"

typedef struct csv {
    tn_records records;
    const char *delimiter;
    int64_t quoting, skip_rows;
} csv;

#define DELIMITERS ",\t;|"

static bool is_among(char byte, const char *set) { return byte && strchr(set, byte); }

static bool is_blank(const char *text, int64_t bytes, const char *blanks) {
    while (bytes && is_among(text[bytes - 1], blanks)) bytes--;
    return !bytes;
}

// The commonest in the header, outside quotes. One with none of them has one column, which may then hold any but the
// format's own.
static char guess_delimiter(const char *header, int64_t bytes, const char *path) {
    int64_t counts[256] = {0};
    char best = strcasestr(strrchr(path, '/') ? strrchr(path, '/') : path, ".tsv") ? '\t' : ',';
    bool quoted = false;
    for (int64_t at = 0; at < bytes; at++) counts[(uint8_t)header[at]] += !(quoted ^= header[at] == '"');
    for (const char *other = DELIMITERS; *other; other++)
        if (counts[(uint8_t)*other] > counts[(uint8_t)best]) best = *other;
    return best;
}

// Excel obeys a first line such as "sep=;".
static void find_header(rows *in, const csv *options) {
    int64_t bytes;
    for (int64_t skipped = 0; skipped < options->skip_rows && rows_pass_line(in);) skipped++;
    const char *line = rows_peek_line(in, &bytes);
    if (bytes == 5 && memcmp(line, "sep=", 4) == 0) {
        in->delimiter = line[4];
        rows_pass_line(in);
        line = rows_peek_line(in, &bytes);
    }
    while (is_blank(line, bytes, " \"" DELIMITERS) && rows_pass_line(in)) line = rows_peek_line(in, &bytes);
    line = rows_peek_line(in, &bytes);
    if (options->delimiter) in->delimiter = *options->delimiter;
    if (!in->delimiter) in->delimiter = guess_delimiter(line, bytes, in->file->path);
    const char *first = memchr(line, in->delimiter, (size_t)bytes);
    in->skips_spaces = first && first + 1 < line + bytes && first[1] == ' ' && *first != ' ';
}

static const char *name_of(const row *header, int64_t column, int64_t *bytes) {
    const char *name = column < header->count ? row_cell(header, column, bytes) : "";
    if (column >= header->count) *bytes = 0;
    while (*bytes && is_among(name[*bytes - 1], " \t")) --*bytes;
    while (*bytes && is_among(*name, " \t")) name++, --*bytes;
    return name;
}

// A column with no name is an index if it comes first. After the last name, it means that a cell has been split.
static tn_status check_cells(rows *in, const row *header, const row *next) {
    int64_t named = header->count, bytes = 0;
    while (named && (name_of(header, named - 1, &bytes), !bytes)) named--;
    if (next->count >= named && (!named || next->ends[named - 1] == next->bytes)) return TN_OK;
    rows_refuse(in, next->line,
                "this row has %" PRId64 " cells, and the header on line %" PRId64 " names %" PRId64
                ". Put a cell in quotes if it holds the delimiter or a line end; for lines above the header, set "
                "the dataset's skip_rows",
                next->count, header->line, named);
    return TN_BAD_INPUT;
}

static tn_status emit_row(rows *in, const row *header, const row *next) {
    char *json = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&json, &length);
    if (!stream) return in->self->host->fail(in->self, TN_FAILED, "out of memory");
    fputc('{', stream);
    for (int64_t column = 0, written = 0, bytes; column < next->count; column++) {
        const char *text = name_of(header, column, &bytes);
        if (!bytes) continue;
        if (written++) fputc(',', stream);
        tn_put_json_string(stream, text, bytes);
        fputc(':', stream);
        text = row_cell(next, column, &bytes);
        tn_put_json_string(stream, text, bytes);
    }
    const bool failed = fputc('}', stream) == EOF || ferror(stream), whole = fclose(stream) == 0 && !failed && json;
    const tn_raw_record record = {sizeof record, json, (int64_t)length, next->line, .flags = TN_RECORD_UNTYPED};
    const tn_status status =
        whole ? in->file->emit(in->file, &record) : in->self->host->fail(in->self, TN_FAILED, "out of memory");
    free(json);
    return status;
}

// Files that were joined repeat the header, perhaps after a byte-order mark.
static bool is_header(const row *header, const row *next) {
    const int64_t mark = next->bytes - header->bytes;
    return header->count > 1 && next->count == header->count &&
           (!mark || (mark == 3 && !memcmp(next->text, "\xef\xbb\xbf", 3))) &&
           !memcmp(next->text + mark, header->text, (size_t)header->bytes);
}

static tn_status scan(tn_instance *self, const tn_record_file *file) {
    const csv *options = self->state;
    rows in = {self, file, 1, .quoting = options->quoting};
    row header = {0}, next = {0};
    find_header(&in, options);
    if (rows_next(&in, &header) && header.bytes)
        while (rows_next(&in, &next))
            if (!is_blank(next.text, next.bytes, " \t\x1a") && !is_header(&header, &next) &&
                check_cells(&in, &header, &next) == TN_OK)
                in.status = emit_row(&in, &header, &next);
    row_free(&header);
    row_free(&next);
    return in.status;
}

static tn_status create(tn_instance *self) {
    const char *delimiter = ((const csv *)self->state)->delimiter;
    if (delimiter && (strlen(delimiter) != 1 || strchr("\"\r\n", *delimiter)))
        return self->host->fail(self, TN_BAD_INPUT, "delimiter must be one character, such as \";\" or \"\\t\"");
    return tn_records_create(self, scan);
}

static const tn_option options[] = {
    TN_RECORD_OPTIONS,
    TN_TEXT(csv, delimiter, "", NULL, "between cells; by default the header's comma, tab, semicolon or bar"),
    TN_FLAG(csv, quoting, "true", "a cell that starts with a quote runs to the closing one"),
    TN_INTEGER(csv, skip_rows, "", 0, 1e15, "lines above the header"),
};
static const tn_dataset_table dataset_table = {TN_RECORD_SLOTS};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "csv",
    .version = "1.0",
    .summary = "records as the rows of a CSV or TSV file",
    .state_size = sizeof(csv),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
