// The rows of Parquet files, as DuckDB reads them. It works in a child process, so that its C++ runtime, its threads
// and its memory stay out of the run, and a damaged file cannot bring the run down.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tenter/records.h>
#include <unistd.h>

#include "duckdb.h"

static tn_status emit_rows(tn_instance *self, const tn_record_file *file, FILE *lines, char **line) {
    tn_raw_record record = {.size = sizeof record};
    size_t room = 0;
    double rows = 1;
    while ((record.bytes = getline(line, &room, lines)) > 0 && (*line)[record.bytes - 1] == '\n') {
        (*line)[--record.bytes] = 0;
        switch (**line) {
        case DUCKDB_END: return TN_OK;
        case DUCKDB_COUNT: rows = fmax((double)strtoll(*line + 1, NULL, 10), 1); break;
        case DUCKDB_ROW:
            record.text = *line;
            record.progress = (double)++record.line / rows;
            if (file->emit(file, &record) != TN_OK) return TN_FAILED;
            break;
        case DUCKDB_MISSING:
            return self->host->fail(
                self, TN_BAD_INPUT,
                "to read %s, install DuckDB's library: micromamba create -p ~/.cache/tenter/duckdb -c "
                "conda-forge 'libduckdb>=1.3'; or set TENTER_DUCKDB to a libduckdb.so (%s)",
                file->path, *line + 1);
        default:
            return self->host->fail(self, TN_BAD_INPUT, "%s cannot be read as Parquet: %s", file->path,
                                    *line + !!**line);
        }
    }
    return self->host->fail(self, TN_BAD_INPUT, "DuckDB stopped while reading %s, which may be damaged", file->path);
}

// The child has none of the host's handlers, and ends when the pipe is closed.
_Noreturn static void convert(int input, const int ends[2]) {
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < SIGRTMIN; number++) signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    close(ends[0]);
    duckdb_convert(input, ends[1]);
    _exit(0);
}

static tn_status read_through_child(tn_instance *self, const tn_record_file *file, int input) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return self->host->fail(self, TN_FAILED, "cannot start DuckDB: %s", strerror(errno));
    const pid_t child = fork();
    if (child == 0) convert(input, ends);
    FILE *lines = child > 0 ? fdopen(ends[0], "r") : NULL;
    const int cause = errno;
    close(ends[1]);
    char *line = NULL;
    const tn_status status = lines ? emit_rows(self, file, lines, &line)
                                   : self->host->fail(self, TN_FAILED, "cannot start DuckDB: %s", strerror(cause));
    free(line);
    if (lines)
        fclose(lines);
    else
        close(ends[0]);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
    return status;
}

static tn_status scan(tn_instance *self, const tn_record_file *file) {
    char magic[4];
    const int input = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (input < 0) return self->host->fail(self, TN_BAD_INPUT, "cannot read %s: %s", file->path, strerror(errno));
    const tn_status status =
        pread(input, magic, sizeof magic, 0) == sizeof magic && memcmp(magic, "PAR1", sizeof magic) == 0
            ? read_through_child(self, file, input)
            : self->host->fail(self, TN_BAD_INPUT, "%s is not a Parquet file", file->path);
    close(input);
    return status;
}

static tn_status create(tn_instance *self) { return tn_records_create(self, scan); }

static const tn_option options[] = {TN_RECORD_OPTIONS};
static const tn_dataset_table dataset_table = {TN_RECORD_SLOTS};
static const tn_table *const tables[] = {&dataset_table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "parquet",
    .version = "1.0",
    .summary = "records as the rows of a Parquet file; needs DuckDB's library",
    .state_size = sizeof(tn_records),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
    .create = create,
};
