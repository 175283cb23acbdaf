#include "kernels/cpu/team.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "host/base/clock.h"
#include "host/base/scalar.h"

static const double review_seconds = 0.1, least_patience = 0.25, most_patience = 8, crowded = 0.3;

static bool is_set_to(const char *name, const char *value) {
    const char *set = getenv(name);
    return set && strcasecmp(set, value) == 0;
}

tn_team tn_team_new(void) {
    const int size = omp_get_max_threads();
    const bool fixed = size == 1 || is_set_to("OMP_DYNAMIC", "false") || is_set_to("OMP_WAIT_POLICY", "passive");
    return (tn_team){size, size, fixed, .patience = least_patience};
}

// Of the calling thread; 0 if the system does not count them.
static double seconds_queued(void) {
    char line[96];
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    const char *second_field = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file) fclose(file);
    return second_field ? (double)strtoll(second_field, NULL, 10) * 1e-9 : 0;
}

static double count_queued(int size) {
    double sum = 0;
#pragma omp parallel num_threads(size) reduction(+ : sum)
    sum += seconds_queued();
    return sum;
}

void tn_team_review(tn_team *team, double now, double queueing) {
    if (queueing > crowded && team->size > 1) {
        team->retry_at = now + team->patience;
        if (team->size == team->full_size) team->patience = fmin(2 * team->patience, most_patience);
        team->size = (int)tn_max(team->size - tn_max(lround(queueing), 1), 1);
    } else if (team->size == team->full_size) {
        team->patience = least_patience;
    } else if (now >= team->retry_at) {
        team->size = team->full_size;
    }
}

int tn_team_size(tn_team *team) {
    const double now = team->fixed ? 0 : tn_seconds();
    if (now - team->counted_at < review_seconds) return team->size;
    const int size = team->size;
    const double queued = count_queued(size);
    tn_team_review(team, now, (queued - team->queued) / (now - team->counted_at));
    team->queued = team->size == size ? queued : count_queued(team->size);
    team->counted_at = now;
    return team->size;
}
