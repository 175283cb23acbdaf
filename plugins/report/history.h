// The curves in metrics.jsonl, in memory that does not grow with the run.
#ifndef REPORT_HISTORY_H
#define REPORT_HISTORY_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_POINTS = 256, MOST_METRICS = 48 };
enum { TRAIN, EVAL, SPLITS };

// Neighbouring lines of the log, taken together.
typedef struct point {
    double step, mean, low, high;
    int64_t lines;
} point;

typedef struct curve {
    point points[MOST_POINTS];
    int count;
    int halvings; // a full point holds 2 to this power of lines
    double last, last_step;
} curve;

typedef struct metric {
    char *name;
    curve curves[SPLITS];
} metric;

typedef struct history {
    metric metrics[MOST_METRICS];
    int count;
    char *first_set; // the evaluation set that shares training's charts, if sets have names; the others get their own
    bool overflowed; // the log has more metrics
    int64_t offset;  // of the first line not yet read
} history;

// Reads the lines that are new. Sets errno when it fails.
bool history_read(history *log, const char *path);
// NULL if nothing was logged.
const curve *history_find(const history *log, const char *name, int split);
void history_free(const history *log);

#endif
