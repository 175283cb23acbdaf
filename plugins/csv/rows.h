// A file's rows of cells, by RFC 4180 with any line ends.
#ifndef CSV_ROWS_H
#define CSV_ROWS_H

#include <stdbool.h>
#include <tenter/records.h>

typedef struct row {
    char *text;    // the cells, end to end; malloc'ed
    int64_t *ends; // of each in the text; malloc'ed
    int64_t bytes, count, text_room, ends_room;
    int64_t line; // where it starts
} row;

// Set the first two members and `line`, to 1, and the rest to zero.
typedef struct rows {
    tn_instance *self;
    const tn_record_file *file;
    int64_t line;
    char delimiter;
    bool quoting, skips_spaces; // the latter after a delimiter
    tn_status status;
    int64_t at, filled;
    char buffer[64 << 10];
} rows;

// The rest of the line under way, as far as it has been read, with no line end.
const char *rows_peek_line(rows *in, int64_t *bytes);
// False at the end of the file, and after a failure.
bool rows_pass_line(rows *in);
bool rows_next(rows *in, row *next);
void row_free(row *old);
void rows_refuse(rows *in, int64_t line, const char *format, ...) TN_PRINTF(3, 4);

static inline const char *row_cell(const row *of, int64_t index, int64_t *bytes) {
    const int64_t start = index ? of->ends[index - 1] : 0;
    *bytes = of->ends[index] - start;
    return *bytes ? of->text + start : "";
}

#endif
