// A reward that is the sum of a completion's ids modulo `levels`, and none if that is `abstain`. It appends what it
// sees to a file, as a JSON line for each completion.
#include <stdio.h>
#include <tenter/records.h>
#include <tenter/reward.h>

typedef struct judge {
    const char *file;
    int64_t levels, abstain;
    double unit;
} judge;

static void put(FILE *file, const tn_run *run, const tn_rollouts *rollouts, int64_t i) {
    const tn_completion *completion = rollouts->completions[i];
    fprintf(file, "{\"step\":%lld,\"training\":%d,\"record\":%s,\"prompt\":", (long long)run->step, run->training,
            rollouts->records[i]);
    tn_put_json_string(file, rollouts->prompts[i], (int64_t)strlen(rollouts->prompts[i]));
    fputs(",\"text\":", file);
    tn_put_json_string(file, completion->text, (int64_t)strlen(completion->text));
    fputs(",\"ids\":[", file);
    for (int64_t at = 0; at < completion->count; at++) fprintf(file, "%s%d", at ? "," : "", completion->ids[at]);
    fputs("]}\n", file);
}

static tn_status reward(tn_instance *self, const tn_rollouts *rollouts, double *rewards) {
    const judge *it = self->state;
    FILE *file = it->file ? fopen(it->file, "a") : NULL;
    for (int64_t i = 0; i < rollouts->count; i++) {
        int64_t sum = 0;
        for (int64_t at = 0; at < rollouts->completions[i]->count; at++) sum += rollouts->completions[i]->ids[at];
        if (sum % it->levels != it->abstain) rewards[i] = (double)(1 + sum % it->levels) * it->unit;
        if (file) put(file, self->run, rollouts, i);
    }
    return !it->file || (file && fclose(file) == 0) ? TN_OK
                                                    : self->host->fail(self, TN_FAILED, "cannot write its file");
}

static const tn_option options[] = {
    TN_TEXT(judge, file, "", NULL, "to append to"),
    TN_INTEGER(judge, levels, "3", 1, 100, "of the reward"),
    TN_INTEGER(judge, abstain, "-1", -1, 100, "the level that gets none"),
    TN_NUMBER(judge, unit, "0.1", 0, INFINITY, "between two levels, and the lowest"),
};
static const tn_reward_table table = {.table = TN_REWARD_TABLE, .reward = reward};
static const tn_table *const tables[] = {&table.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "judge",
    .state_size = sizeof(judge),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
