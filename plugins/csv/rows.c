#include "rows.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

enum { MOST_CELLS = 1000 * 1000 };

void rows_refuse(rows *in, int64_t line, const char *format, ...) {
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    in->status = in->self->host->fail(in->self, TN_BAD_INPUT, "%s:%" PRId64 ": %s", in->file->path, line, problem);
}

// Tops the buffer up.
static void fill(rows *in) {
    if (in->status != TN_OK || in->filled - in->at == sizeof in->buffer) return;
    memmove(in->buffer, in->buffer + in->at, (size_t)(in->filled -= in->at));
    in->at = 0;
    const int64_t bytes = in->file->read(in->file, in->buffer + in->filled, (int64_t)sizeof in->buffer - in->filled, 0);
    if (bytes < 0) in->status = TN_FAILED;
    in->filled += bytes > 0 ? bytes : 0;
}

static int peek(rows *in) {
    if (in->at == in->filled) fill(in);
    return in->at < in->filled && in->status == TN_OK ? (uint8_t)in->buffer[in->at] : EOF;
}

// CRLF is one LF. So is a CR by itself, except in quotes.
static int take(rows *in, bool quoted) {
    int byte = peek(in);
    in->at += byte != EOF;
    if (byte == '\r' && (peek(in) == '\n' || !quoted)) {
        in->at += peek(in) == '\n';
        byte = '\n';
    }
    in->line += byte == '\n';
    return byte;
}

const char *rows_peek_line(rows *in, int64_t *bytes) {
    if (in->filled - in->at < (int64_t)sizeof in->buffer / 2) fill(in);
    const char *line = in->buffer + in->at;
    for (*bytes = 0; in->at + *bytes < in->filled && line[*bytes] != '\n' && line[*bytes] != '\r';) ++*bytes;
    return line;
}

bool rows_pass_line(rows *in) {
    int byte;
    while ((byte = take(in, false)) != EOF && byte != '\n') continue;
    return byte != EOF;
}

// Gives the array with room for item `count`, or NULL.
static void *grown(rows *in, const row *of, void *items, int64_t *room, size_t size) {
    if (of->bytes > TN_MOST_RECORD_BYTES || of->count > MOST_CELLS)
        rows_refuse(in, of->line, "this row has more than %d MiB or %d cells; a quote may be left open",
                    TN_MOST_RECORD_BYTES >> 20, MOST_CELLS);
    void *larger = in->status == TN_OK ? realloc(items, (size_t)(*room + *room / 4 + 256) * size) : NULL;
    if (larger) *room += *room / 4 + 256;
    if (!larger && in->status == TN_OK) in->status = in->self->host->fail(in->self, TN_FAILED, "out of memory");
    return larger;
}

static void add_byte(rows *in, row *to, int byte) {
    char *text = to->bytes < to->text_room ? to->text : grown(in, to, to->text, &to->text_room, 1);
    if (text) (to->text = text)[to->bytes++] = (char)byte;
}

static void end_cell(rows *in, row *to) {
    int64_t *ends = to->count < to->ends_room ? to->ends : grown(in, to, to->ends, &to->ends_room, sizeof *ends);
    if (ends) (to->ends = ends)[to->count++] = to->bytes;
}

static bool ends_cell(const rows *in, int byte) {
    return byte == EOF || byte == '\n' || byte == (uint8_t)in->delimiter;
}

// Each gives the byte that has ended the cell.
static int read_quoted(rows *in, row *to) {
    const int64_t line = in->line;
    int byte;
    while ((byte = take(in, true)) != EOF && (byte != '"' || peek(in) == '"'))
        add_byte(in, to, byte == '"' ? take(in, true) : byte);
    const bool closed = byte == '"';
    while ((byte = take(in, false)) == ' ' && in->delimiter != ' ') continue;
    if (closed && ends_cell(in, byte)) return byte;
    rows_refuse(in, line,
                "a cell starts with a quote and does not end with one. In a quoted cell, write a quote twice; "
                "if the file's quotes are plain text, set the dataset's quoting: false");
    return EOF;
}

static int read_cell(rows *in, row *to) {
    while (in->skips_spaces && peek(in) == ' ') in->at++;
    int byte = take(in, false);
    if (byte == '"' && in->quoting) return read_quoted(in, to);
    for (; !ends_cell(in, byte); byte = take(in, false)) add_byte(in, to, byte);
    return byte;
}

bool rows_next(rows *in, row *next) {
    next->bytes = next->count = 0;
    next->line = in->line;
    if (peek(in) == EOF) return false;
    for (int end = (uint8_t)in->delimiter; end == (uint8_t)in->delimiter; end_cell(in, next)) end = read_cell(in, next);
    return in->status == TN_OK;
}

void row_free(row *old) {
    free(old->text);
    free(old->ends);
}
