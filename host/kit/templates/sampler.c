// A sampler: a curriculum, which starts on the first part of the data and takes in more with each step.
//   tenter train RUN.yaml --plugin-dir build --hook @NAME@
#include <tenter/sampler.h>

// Each use of the plugin in a run gets one, zeroed and with the options filled in.
typedef struct state {
    int64_t steps;
    int64_t samples;
} state;

static tn_status survey(tn_instance *self, const tn_population *population) {
    ((state *)self->state)->samples = population->count;
    return TN_OK;
}

// The host has put its own choice in `samples`. Being a function of the places alone, this resumes by itself.
static tn_status choose(tn_instance *self, const tn_places *places, int64_t *samples) {
    const state *it = self->state;
    const double known = (double)it->samples * (double)places->step / (double)it->steps;
    for (int64_t i = 0; places->step < it->steps && i < places->count; i++) {
        tn_random random = places->random[i];
        samples[i] = (int64_t)(self->host->uniform(&random) * known);
    }
    return TN_OK;
}

// Name, default, range and help. The host checks them, and `tenter plugin show @NAME@` prints them.
static const tn_option options[] = {
    TN_INTEGER(state, steps, "100", 1, 1e12, "until all of the data is in use"),
};

static const tn_sampler_table sampler = {.table = TN_SAMPLER_TABLE, .survey = survey, .choose = choose};
static const tn_table *const tables[] = {&sampler.table};

// The one symbol that a plugin exports.
TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "@NAME@",
    .version = "0.1",
    .summary = "takes in more of the data with each step",
    .state_size = sizeof(state),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
