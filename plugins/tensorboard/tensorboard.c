// Writes each line of the log as scalars for TensorBoard, in output_dir/tensorboard.
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <tenter/plugin.h>
#include <time.h>
#include <unistd.h>

#include "events.h"

#define FILE_PREFIX "events.out.tfevents."
#define FILE_SUFFIX ".tenter"

typedef struct tensorboard {
    FILE *file; // NULL on other ranks, and in a run that only evaluates
    char path[PATH_MAX + 64];
} tensorboard;

static tn_status cannot_write(tn_instance *self, const char *path) {
    return self->host->fail(self, TN_FAILED, "cannot write %s: %s", path, strerror(errno));
}

static tn_status flush(tn_instance *self) {
    const tensorboard *board = self->state;
    return fflush(board->file) == 0 && !ferror(board->file) ? TN_OK : cannot_write(self, board->path);
}

// Takes the steps that this run will make out of an older file: all of them, unless it is resumed.
static tn_status cut_back(tn_instance *self, const char *path) {
    if (!self->run->step) return unlink(path) == 0 ? TN_OK : cannot_write(self, path);
    FILE *file = fopen(path, "r+be");
    if (!file) return cannot_write(self, path);
    const int64_t length = events_length_up_to(file, self->run->step);
    const tn_status status = !ferror(file) && ftruncate(fileno(file), length) == 0 ? TN_OK : cannot_write(self, path);
    fclose(file);
    return status;
}

// TensorBoard reads files in the order of their names, so the new one needs a later time than any other, whatever this
// machine's clock says.
static tn_status make_way(tn_instance *self, const char *folder, long long *stamp) {
    DIR *items = mkdir(folder, 0777) == 0 || errno == EEXIST ? opendir(folder) : NULL;
    if (!items) return cannot_write(self, folder);
    tn_status status = TN_OK;
    for (const struct dirent *item; status == TN_OK && (item = readdir(items));) {
        if (fnmatch(FILE_PREFIX "[0-9]*" FILE_SUFFIX, item->d_name, 0) != 0) continue;
        const long long taken = strtoll(item->d_name + strlen(FILE_PREFIX), NULL, 10);
        if (taken >= *stamp && taken < LLONG_MAX) *stamp = taken + 1;
        char path[PATH_MAX + sizeof item->d_name];
        snprintf(path, sizeof path, "%s/%s", folder, item->d_name);
        status = cut_back(self, path);
    }
    closedir(items);
    return status;
}

static tn_status on_train_start(tn_instance *self) {
    tensorboard *board = self->state;
    if (self->run->world.rank != 0) return TN_OK;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/%s", self->host->setting(self, "output_dir"), self->id);
    long long stamp = time(NULL);
    if (make_way(self, folder, &stamp) != TN_OK) return TN_FAILED;
    snprintf(board->path, sizeof board->path, "%s/" FILE_PREFIX "%010lld" FILE_SUFFIX, folder, stamp);
    if (!(board->file = fopen(board->path, "wbxe"))) return cannot_write(self, board->path);
    events_start(board->file, self->run->step + 1);
    return flush(self);
}

static tn_status on_log(tn_instance *self, const tn_figures *line) {
    const tensorboard *board = self->state;
    if (!board->file) return TN_OK;
    const char *set = line->dataset;
    for (int64_t i = 0; i < line->count; i++) {
        if (strcmp(line->names[i], "step") == 0) continue;
        char tag[LONGEST_TAG];
        if (snprintf(tag, sizeof tag, "%s/%s%s%s", line->split, set ? set : "", set ? "_" : "", line->names[i]) >=
            LONGEST_TAG)
            return self->host->fail(self, TN_BAD_INPUT, "the name of the metric %.40s... is too long", line->names[i]);
        events_add_scalar(board->file, self->run->step, tag, (float)line->values[i]);
    }
    return flush(self);
}

static void destroy(tn_instance *self) {
    const tensorboard *board = self->state;
    if (board->file) fclose(board->file);
}

static const tn_callback_table callback = {
    .table = TN_CALLBACK_TABLE, .on_train_start = on_train_start, .on_log = on_log};
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "tensorboard",
    .version = "1.0",
    .summary = "writes the log as event files for TensorBoard",
    .state_size = sizeof(tensorboard),
    .tables = TN_ARRAY(tables),
    .destroy = destroy,
};
