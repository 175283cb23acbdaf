#include "host/parallel/timeline.h"

#include <stdlib.h>

#include "tests/unit/unit.h"

// A letter for each action, and a bar between stages: a and b are two micro-batches' forward passes, A and B their
// backward passes, and 0 and 1 their weights' gradients.
static const struct {
    const char *actions;
    int64_t stages, micro_batches;
    bool forward_only;
    const char *fault;
} plans[] = {
    {"aAbB", 1, 2, false, NULL},
    {"baAB", 1, 2, false, NULL},
    {"", 2, 0, false, NULL},
    {"ab", 1, 2, true, NULL},
    {"abAB01|baBA1", 2, 2, false, NULL},
    {"aAb", 1, 2, false, "never runs micro-batch 1 backward"},
    {"aA", 1, 2, false, "never runs micro-batch 1 forward"},
    {"aA|", 2, 1, false, "for stage 1 never runs micro-batch 0 forward"},
    {"Aa", 1, 1, false, "backward before its forward pass"},
    {"a0A", 1, 1, false, "before its backward pass"},
    {"aaA", 1, 1, false, "forward twice"},
    {"aAb", 1, 1, false, "names micro-batch 1"},
    {"aA", 1, 1, true, "cannot run"},
    {"aAbB|abAB", 2, 2, false,
     "deadlock:\n  stage 0 waits for stage 1 to run micro-batch 0 backward\n  stage 1 waits for stage 0 to run "
     "micro-batch 1 forward"},
    {"abAB|aAbB|abAB", 3, 2, false, "deadlock:\n  stage 1 waits for stage 2"},
};

static tn_status order(tn_timeline *timeline, const char *actions, tn_error *error) {
    for (int64_t stage = 0; *actions; actions++) {
        const int32_t action = *actions >= 'a' ? TN_FORWARD : *actions >= 'A' ? TN_BACKWARD : TN_WEIGHT_GRADIENTS;
        if (*actions == '|')
            stage++;
        else
            TN_TRY(tn_timeline_add(timeline, stage, action, *actions - " aA0"[action], 0, error));
    }
    return tn_timeline_order(timeline, error);
}

TEST_EACH(plans_run_only_if_they_are_whole_and_in_order, TN_COUNT(plans)) {
    tn_timeline timeline = {plans[_i].stages, 1, plans[_i].micro_batches, .forward_only = plans[_i].forward_only};
    tn_error error = {0};
    ck_assert_int_eq(order(&timeline, plans[_i].actions, &error), plans[_i].fault ? TN_BAD_INPUT : TN_OK);
    if (plans[_i].fault) ASSERT_SAYS(&error, plans[_i].fault);
    free(timeline.events);
}

// Stage 0 runs from 0 to 2 and from 5 to 9, and stage 1 from 1 to 7.
TEST(a_timeline_is_as_worked_out_on_paper) {
    tn_timeline timeline = {2, 1, .micro_batches = 2};
    tn_error error = {0};
    ASSERT_OK(order(&timeline, "abAB|abAB", &error), &error);
    char seen[64] = "";
    for (int64_t i = 0; i < timeline.count; i++) {
        const tn_event *event = &timeline.events[i];
        seen[2 * i] = (char)(" aA"[event->action] + event->micro_batch);
        seen[2 * i + 1] = (char)(event->transfer ? '>' : '0' + event->chunk);
    }
    ck_assert_str_eq(seen, "a0a>b0a1b>b1A1A>A0B1B>B0");
    ck_assert_int_eq(timeline.length, 9);
    ck_assert_double_eq_tol(tn_timeline_idle_share(&timeline), 1 / 3.0, 1e-12);
    free(timeline.events);
}
