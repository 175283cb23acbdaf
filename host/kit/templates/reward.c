// A reward: the nearer a completion is to the length that its record asks for, the better.
//   tenter train RUN.yaml --plugin-dir build --set schedule=grpo --hook @NAME@
#include <stdlib.h>
#include <tenter/reward.h>

// Each use of the plugin in a run gets one, zeroed and with the options filled in.
typedef struct state {
    int64_t length;
} state;

// Each of `rewards` starts as NaN, which gives that completion no reward from this plugin.
static tn_status reward(tn_instance *self, const tn_rollouts *rollouts, double *rewards) {
    const state *it = self->state;
    for (int64_t i = 0; i < rollouts->count; i++) {
        const char *own = tn_get_rewards(self)->column(self, rollouts->records[i], "length");
        const int64_t wanted = own ? strtoll(own, NULL, 10) : it->length;
        rewards[i] = -fabs((double)strlen(rollouts->completions[i]->text) - (double)wanted);
    }
    return TN_OK;
}

// Name, default, range and help. The host checks them, and `tenter plugin show @NAME@` prints them.
static const tn_option options[] = {
    TN_INTEGER(state, length, "20", 0, 1e9, "in bytes, for a record that has no column \"length\""),
};

static const tn_reward_table table = {.table = TN_REWARD_TABLE, .reward = reward};
static const tn_table *const tables[] = {&table.table};

// The one symbol that a plugin exports.
TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "@NAME@",
    .version = "0.1",
    .summary = "rewards completions of the right length",
    .state_size = sizeof(state),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
