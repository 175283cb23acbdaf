// torch.utils.data.WeightedRandomSampler: each place of an epoch is a draw, with replacement. The weights come from a
// file or else balance the classes.
#include <tenter/dataset.h>
#include <tenter/sampler.h>

typedef struct weighted {
    const char *path;
    double power;
    double *totals; // of the weights of each sample and those before it
    int64_t count;
} weighted;

static tn_status weigh_by_file(tn_instance *self, const tn_population *population, double *weights) {
    const char *path = ((const weighted *)self->state)->path;
    const tn_batch *arrays = tn_get_data(self)->map_arrays(self, path);
    tn_tensor *field = arrays ? self->host->require(self, arrays, "weights") : NULL;
    const double *all = self->host->read(self, field, TN_F64);
    if (!field || !all) return TN_FAILED;
    if (field->count != population->dataset_count)
        return self->host->fail(self, TN_BAD_INPUT, "%s has %lld weights, and train_dataset has %lld samples", path,
                                (long long)field->count, (long long)population->dataset_count);
    for (int64_t i = 0; i < field->count; i++)
        if (!(all[i] >= 0 && isfinite(all[i])))
            return self->host->fail(self, TN_BAD_INPUT, "%s: sample %lld has the weight %g", path, (long long)i,
                                    all[i]);
    for (int64_t i = 0; i < population->count; i++) weights[i] = all[population->index_in_dataset(self, i)];
    return TN_OK;
}

static tn_status weigh_by_class(tn_instance *self, const tn_population *population, double *weights) {
    int64_t classes = 0;
    for (int64_t i = 0; i < population->count; i++) {
        if ((weights[i] = (double)population->class_of(self, i)) < 0)
            return self->host->fail(self, TN_BAD_INPUT,
                                    "train_dataset has samples without a class; give weights in `path`");
        if (weights[i] >= (double)classes) classes = (int64_t)weights[i] + 1;
    }
    double *sizes = self->host->scratch(self, classes, sizeof *sizes);
    if (!sizes) return TN_FAILED;
    for (int64_t i = 0; i < population->count; i++) sizes[(int64_t)weights[i]]++;
    for (int64_t i = 0; i < population->count; i++) weights[i] = 1 / sizes[(int64_t)weights[i]];
    return TN_OK;
}

static tn_status survey(tn_instance *self, const tn_population *population) {
    weighted *it = self->state;
    if (population->count == TN_ENDLESS)
        return self->host->fail(self, TN_BAD_INPUT, "train_dataset has no end to draw from");
    if (!(it->totals = self->host->allocate(self, it->count = population->count, sizeof *it->totals))) return TN_FAILED;
    const tn_status status = (it->path ? weigh_by_file : weigh_by_class)(self, population, it->totals);
    if (status != TN_OK) return status;
    double total = 0;
    for (int64_t i = 0; i < it->count; i++)
        it->totals[i] = total += it->totals[i] > 0 ? pow(it->totals[i], it->power) : 0;
    return total > 0 && isfinite(total) ? TN_OK
                                        : self->host->fail(self, TN_BAD_INPUT, "the weights add up to %g", total);
}

static tn_status choose(tn_instance *self, const tn_places *places, int64_t *samples) {
    const weighted *it = self->state;
    for (int64_t i = 0; i < places->count; i++) {
        tn_random random = places->random[i];
        const double drawn = self->host->uniform(&random) * it->totals[it->count - 1];
        int64_t low = 0, high = it->count - 1;
        while (low < high) {
            const int64_t middle = low + (high - low) / 2;
            if (it->totals[middle] < drawn)
                low = middle + 1;
            else
                high = middle;
        }
        samples[i] = low;
    }
    return TN_OK;
}

static const tn_option options[] = {
    TN_PATH(weighted, path, "", "a safetensors file whose tensor `weights` has one for each sample"),
    TN_NUMBER(weighted, power, "1", 0, 100, "the weights are raised to it; 0.5 balances classes halfway"),
};
static const tn_sampler_table sampler = {.table = TN_SAMPLER_TABLE, .survey = survey, .choose = choose};
static const tn_table *const tables[] = {&sampler.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "weighted-sampler",
    .version = "1.0",
    .summary = "draws samples by weight, or so that all classes are as frequent",
    .state_size = sizeof(weighted),
    .options = TN_ARRAY(options),
    .tables = TN_ARRAY(tables),
};
