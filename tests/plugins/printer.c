// A model that is a classifier in name alone, and a hook that prints the first batch as JSON and then ends the run.
// With them a test sees the batches that no shipped model takes.
#include <stdio.h>
#include <tenter/model.h>

static tn_status build(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data) {
    if (data->classes) printf("{\"classes\": %d}\n", (int)builder->labels(self));
    if (builder->layer(self, "only") != TN_OK) return TN_FAILED;
    builder->parameter(self, &(tn_parameter_spec){sizeof(tn_parameter_spec), {1}, .deviation = 1}, "weight");
    return TN_OK;
}

static tn_tensor *forward(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x) {
    (void)self, (void)layer, (void)inputs;
    return x;
}

static tn_status print(tn_instance *self, tn_batch *batch) {
    const char *name;
    for (int64_t i = 0; (name = self->host->field_name(self, batch, i)); i++) {
        tn_tensor *field = self->host->field(self, batch, name);
        const double *values = self->host->read(self, field, TN_F64);
        printf("{\"%s\": {\"real\": %d, \"shape\": [", name, field->dtype == TN_F32);
        for (int32_t axis = 0; axis < field->rank; axis++) printf("%s%d", axis ? ", " : "", (int)field->shape[axis]);
        printf("], \"values\": [");
        for (int64_t at = 0; values && at < field->count; at++) printf("%s%.9g", at ? ", " : "", values[at]);
        printf("]}}\n");
    }
    return self->host->fail(self, TN_FAILED, "the batch is printed");
}

static const tn_model_table model = {
    .table = TN_MODEL_TABLE, .build = build, .forward = forward, .passive_keys = "num_labels|id2label|label2id"};
static const tn_process_table process = {.table = TN_PROCESS_TABLE, .process = print};
static const tn_table *const tables[] = {&model.table, &process.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {.abi = TN_ABI, .name = "printer", .tables = TN_ARRAY(tables)};
