#include "history.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static point merge(point a, point b) {
    const double share = (double)b.lines / (double)(a.lines + b.lines);
    return (point){a.step + share * (b.step - a.step), (1 - share) * a.mean + share * b.mean, fmin(a.low, b.low),
                   fmax(a.high, b.high), a.lines + b.lines};
}

static void extend(curve *line, double step, double value) {
    const point new = {step, value, value, value, 1};
    line->last = value;
    line->last_step = step;
    if (line->count && line->points[line->count - 1].lines < INT64_C(1) << line->halvings) {
        line->points[line->count - 1] = merge(line->points[line->count - 1], new);
        return;
    }
    if (line->count == MOST_POINTS) {
        for (int i = 0; i < MOST_POINTS; i += 2) line->points[i / 2] = merge(line->points[i], line->points[i + 1]);
        line->count /= 2;
        line->halvings++;
    }
    line->points[line->count++] = new;
}

static int index_of(const history *log, const char *name) {
    int index = 0;
    while (index < log->count && strcmp(log->metrics[index].name, name) != 0) index++;
    return index;
}

static bool add_line(history *log, json_t *line) {
    const char *split = json_string_value(json_object_get(line, "split"));
    const char *set = json_string_value(json_object_get(line, "dataset"));
    if (set && !log->first_set && !(log->first_set = strdup(set))) return false;
    const double step = json_number_value(json_object_get(line, "step"));
    for (void *item = json_object_iter(line); split && item; item = json_object_iter_next(line, item)) {
        const char *name = json_object_iter_key(item);
        const json_t *value = json_object_iter_value(item);
        if (!json_is_number(value) || strcmp(name, "step") == 0 || strcmp(name, "epoch") == 0 ||
            strcmp(name, "samples") == 0)
            continue;
        char apart[256];
        if (set && strcmp(set, log->first_set) != 0) {
            snprintf(apart, sizeof apart, "%s (%s)", name, set);
            name = apart;
        }
        const int index = index_of(log, name);
        log->overflowed |= index == MOST_METRICS;
        if (index == MOST_METRICS) continue;
        if (index == log->count && !(log->metrics[index].name = strdup(name))) return false;
        log->count += index == log->count;
        extend(&log->metrics[index].curves[strcmp(split, "eval") == 0 ? EVAL : TRAIN], step, json_number_value(value));
    }
    return true;
}

bool history_read(history *log, const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool fine = fseeko(file, log->offset, SEEK_SET) == 0;
    char *text = NULL;
    size_t capacity = 0;
    for (ssize_t length; fine && (length = getline(&text, &capacity, file)) > 0 && text[length - 1] == '\n';) {
        json_t *line = json_loadb(text, (size_t)length, 0, NULL);
        fine = add_line(log, line);
        json_decref(line);
        log->offset += length;
    }
    fine = fine && !ferror(file);
    const int cause = errno;
    free(text);
    fclose(file);
    errno = cause;
    return fine;
}

const curve *history_find(const history *log, const char *name, int split) {
    const int index = index_of(log, name);
    return index < log->count && log->metrics[index].curves[split].count ? &log->metrics[index].curves[split] : NULL;
}

void history_free(const history *log) {
    for (int i = 0; i < log->count; i++) free(log->metrics[i].name);
    free(log->first_set);
}
