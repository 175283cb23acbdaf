#include "host/checkpoint/output.h"

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/checkpoint/published.h"
#include "host/checkpoint/store.h"
#include "host/config/yaml_io.h"
#include "host/formats/json.h"
#include "host/formats/model_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char run_file_header[] =
    "# Written by Tenter: this run's resolved settings, and exactly the plugins that ran.\n";

static bool is_our_run_file(tn_arena *arena, const char *path) {
    int64_t bytes;
    const char *text = tn_arena_map(arena, path, &bytes);
    return text && bytes >= (int64_t)strlen(run_file_header) &&
           memcmp(text, run_file_header, strlen(run_file_header)) == 0;
}

// Some network file systems have no locks, which is no reason not to train.
static tn_status lock(tn_output *output) {
    const char *folder = output->settings->output_dir;
    if (output->lock < 0) output->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (output->lock < 0 || flock(output->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return TN_OK;
    return tn_refuse(output->arena->error, "output_dir %s is in use by another run", folder);
}

// A run's own run.yaml names the folder that it was written to, and so does a copy of it.
static const char *folder_of_copy(tn_arena *arena, const tn_settings *settings) {
    const tn_node *named = tn_node_find(settings->tree, "output_dir");
    const char *home = named && strstr(named->origin.place, "run.yaml:") ? named->origin.base : NULL,
               *file = tn_path_join(arena, home, "run.yaml");
    const bool is_run = tn_path_exists(file) && tn_path_exists(tn_path_join(arena, home, "metrics.jsonl")) &&
                        is_our_run_file(arena, file);
    return is_run && !tn_path_lies_in(file, tn_path_join(arena, settings->output_dir, "run.yaml")) ? home : NULL;
}

tn_status tn_output_check(tn_output *output) {
    tn_arena *arena = output->arena;
    const char *folder = output->settings->output_dir, *run_file = tn_path_join(arena, folder, "run.yaml");
    const char *const sources[] = {output->settings->given_model_path, output->settings->given_tokenizer,
                                   output->settings->adapter_path};
    const char *product = tn_product_of(output->adapter)->folder;
    TN_TRY(lock(output));
    const char *found = tn_path_exists(run_file)                               ? "run.yaml"
                        : tn_path_exists(tn_path_join(arena, folder, product)) ? product
                                                                               : NULL;
    if (found && !(tn_path_exists(run_file) && is_our_run_file(arena, run_file)))
        return tn_refuse(arena->error,
                         "output_dir %s holds a %s that Tenter did not write, and would lose it; choose another folder",
                         folder, found);
    if (!output->overwrite && !output->resume &&
        (found || tn_path_exists(tn_path_join(arena, folder, "metrics.jsonl")) ||
         tn_path_exists(tn_path_join(arena, folder, TN_STORE_FOLDER))))
        return tn_refuse(arena->error,
                         "output_dir %s already holds a run; choose another folder, pass --resume to go on with it, or "
                         "pass --overwrite",
                         folder);
    const char *copy = folder_of_copy(arena, output->settings);
    if (copy && found && output->overwrite)
        return tn_refuse(
            arena->error,
            "the run file belongs to the run in %s, but its output_dir is %s, which --overwrite would replace; "
            "say which you mean with --set output_dir=FOLDER",
            copy, folder);
    for (int64_t i = 0; i < TN_COUNT(sources); i++)
        if (tn_path_lies_in(sources[i], tn_path_join(arena, folder, "model")) ||
            tn_path_lies_in(sources[i], tn_path_join(arena, folder, "adapter")) ||
            tn_path_lies_in(sources[i], tn_path_join(arena, folder, TN_STORE_FOLDER)))
            return tn_refuse(arena->error, "the run starts from %s, which it would replace; choose another output_dir",
                             sources[i]);
    return arena->error->status;
}

static tn_status write_run_file(FILE *stream, const void *resolved, tn_error *error) {
    fputs(run_file_header, stream);
    return tn_yaml_write(stream, resolved, error);
}

// The length of the whole lines at the start of the log that a checkpoint knows of, or -1 with errno set.
static off_t length_through(FILE *log, int64_t last, int64_t evaluated, int64_t sets) {
    char *line = NULL;
    size_t capacity;
    off_t kept = 0;
    ssize_t length;
    for (; (length = getline(&line, &capacity, log)) > 0 && line[length - 1] == '\n'; kept += length) {
        const char *step = strstr(line, "\"step\":");
        const int64_t number = step ? strtoll(step + strlen("\"step\":"), NULL, 10) : INT64_MAX;
        if (number > last || (strstr(line, "\"split\":\"eval\"") && number > evaluated && sets-- <= 0)) break;
    }
    free(line);
    return ferror(log) || (length < 0 && !feof(log)) ? -1 : kept;
}

// The model goes first, so that no old one is ever found beside a new run.
static tn_status drop_later_work(tn_output *output, int64_t step) {
    tn_arena *arena = output->arena;
    const char *folder = output->settings->output_dir, *store = tn_path_join(arena, folder, TN_STORE_FOLDER);
    const int64_t published = output->resume && !step ? tn_published_step(folder) : 0;
    if (published > 0 ||
        (published < 0 && tn_shards_exist(arena, tn_path_join(arena, folder, "model"), TN_MODEL_WEIGHTS)))
        return tn_refuse(arena->error,
                         "output_dir %s has the model of a run that finished, and no checkpoint to go on from; choose "
                         "another folder, or pass --overwrite",
                         folder);
    if (output->resume) return tn_store_set_aside(arena, store, step);
    tn_unpublish(folder);
    return tn_store_rotate(arena, store, 0);
}

tn_status tn_output_open(tn_output *output, int64_t step, int64_t evaluated, int64_t sets, const tn_node *resolved) {
    tn_arena *arena = output->arena;
    const char *folder = output->settings->output_dir, *path = tn_path_join(arena, folder, "metrics.jsonl");
    if (!path) return TN_FAILED;
    TN_TRY(tn_make_folder(arena, folder));
    TN_TRY(tn_output_check(output)); // again, for a run that has come and gone since
    const char *copy = output->resume ? folder_of_copy(arena, output->settings) : NULL;
    if (copy)
        tn_say("warning: the run file lies in %s, but the run goes on in its output_dir, %s; to resume the one beside "
               "it, pass --set output_dir=%s",
               copy, folder, copy);
    TN_TRY(drop_later_work(output, step));
    if (!(output->log = fopen(path, "a+e")))
        return tn_refuse(arena->error, "cannot write %s: %s", path, strerror(errno));
    output->log_descriptor = fileno(output->log);
    const off_t kept = step ? length_through(output->log, step, evaluated, sets) : 0;
    if (kept < 0) return tn_cannot_read(arena->error, path, errno);
    if (ftruncate(output->log_descriptor, kept) != 0 || fseek(output->log, 0, SEEK_END) != 0)
        return tn_fail(arena->error, "cannot shorten %s: %s", path, strerror(errno));
    return tn_write_file(arena, tn_path_join(arena, folder, "run.yaml"), write_run_file, resolved);
}

static tn_status cannot_log(const tn_output *output, tn_error *error) {
    return tn_fail(error, "cannot write %s/metrics.jsonl: %s", output->settings->output_dir, strerror(errno));
}

tn_status tn_output_check_in_place(tn_output *output) {
    const char *folder = output->settings->output_dir;
    struct stat locked, named;
    if (output->lock < 0 || fstat(output->lock, &locked) != 0) return TN_OK;
    if (stat(folder, &named) == 0 && named.st_dev == locked.st_dev && named.st_ino == locked.st_ino) return TN_OK;
    return tn_fail(
        output->arena->error,
        "output_dir %s has been moved or deleted; if it was moved, resume with output_dir set to where it is", folder);
}

tn_status tn_output_sync(const tn_output *output, tn_error *error) {
    return fsync(output->log_descriptor) == 0 || errno == EINVAL ? TN_OK : cannot_log(output, error);
}

void tn_output_close(tn_output *output) {
    if (output->log) fclose(output->log);
    if (output->lock >= 0) close(output->lock);
    output->log = NULL;
    output->lock = -1;
}

static json_t *json_of(const char *name, double value) {
    if (strcmp(name, "skipped") == 0) return json_true();
    return tn_word_in(name, "step|samples") ? json_integer((json_int_t)value) : json_real(value);
}

tn_status tn_output_line(tn_output *output, const tn_figures *figures) {
    json_t *object = json_pack("{s:s,s:s*}", "split", figures->split, "dataset", figures->dataset);
    bool failed = false;
    for (int64_t i = 0; i < figures->count; i++)
        failed =
            failed || json_object_set_new(object, figures->names[i], json_of(figures->names[i], figures->values[i]));
    char *line = failed ? NULL : tn_json_dump(object, JSON_COMPACT | JSON_REAL_PRECISION(12));
    json_decref(object);
    if (!line) return tn_fail(output->arena->error, "cannot log: a metric's name is not UTF-8, or memory ran out");
    if (output->log && (fprintf(output->log, "%s\n", line) < 0 || fflush(output->log) != 0))
        (void)cannot_log(output, output->arena->error); // returned below
    char *kept = line;
    if (figures->dataset_index && output->last_line && asprintf(&kept, "%s\n%s", output->last_line, line) < 0)
        kept = tn_fail_null(output->arena->error, "out of memory");
    if (kept != line) free(line);
    free(output->last_line);
    output->last_line = kept;
    return output->arena->error->status;
}
