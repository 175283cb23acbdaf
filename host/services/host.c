// tn_host: what every plugin is given.
#include "host/base/console.h"
#include "host/engine/kv_cache.h"
#include "host/engine/ops.h"
#include "host/engine/values.h"
#include "host/plugins/call.h"
#include "host/services/context.h"
#include "host/services/metric_calls.h"
#include "host/services/services.h"
#include "host/weights/rounds.h"

#include <inttypes.h>

TN_PRINTF(3, 4) static tn_status fail(tn_instance *self, tn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tn_report_list(tn_error_of(self), status, format, arguments);
    va_end(arguments);
    return tn_failure(tn_error_of(self));
}

TN_PRINTF(3, 4) static void log_line(tn_instance *self, int32_t level, const char *format, ...) {
    const tn_plugin_instance *instance = tn_instance_of(self);
    const bool stepping = !tn_engine_of(self)->device || self->run->step > 0;
    if (instance->copy || (!tn_context_of(self)->logs && !instance->choice.ranks && !(level == TN_WARNING && stepping)))
        return;
    char line[TN_MESSAGE_SIZE], rank[32] = "";
    if (self->run->world.rank) snprintf(rank, sizeof rank, "rank %" PRId32 ": ", self->run->world.rank);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    tn_print(stderr, "%s%s%s: %s", level == TN_WARNING ? "warning: " : "", rank, self->id, line);
}

static const char *setting(tn_instance *self, const char *key) {
    const tn_node *node = tn_node_find(tn_context_of(self)->resolved, key);
    return node ? node->text : NULL;
}

static void request(tn_instance *self, int32_t what) {
    tn_request_set *own = &tn_context_of(self)->requests->own;
    if (tn_require_main_thread(self, "`request`") != TN_OK) return;
    if (what == TN_STOP)
        own->stopped_by = tn_instance_of(self)->number;
    else if (what == TN_EVALUATE)
        own->evaluate = true;
    else if (what == TN_SAVE)
        own->save = true;
    else
        tn_report(tn_error_of(self), TN_FAILED, "there is no request %" PRId32, what);
}

static void *scratch(tn_instance *self, int64_t count, int64_t size) {
    return tn_scope_allocate(tn_engine_of(self), count, size);
}

static void *allocate(tn_instance *self, int64_t count, int64_t size) {
    return tn_arena_allocate(&tn_instance_of(self)->arena, count, size);
}

static tn_tensor *new_tensor(tn_instance *self, tn_dtype dtype, int32_t rank, const int64_t *shape) {
    return tn_host_tensor(tn_engine_of(self), dtype, rank, shape);
}

// One process could allow anything, but the plugin would then break on several.
static bool declared(tn_instance *self, const tn_tensor *tensor, bool writing) {
    static const struct {
        uint32_t reads, writes;
        const char *what;
    } needs[] = {[TN_ROLE_LOGITS] = {TN_READS_LOGITS, TN_WRITES_LOGITS, "LOGITS"},
                 [TN_ROLE_PARAMETER] = {TN_READS_PARAMETERS, TN_WRITES_PARAMETERS, "PARAMETERS"},
                 [TN_ROLE_GRADIENT] = {TN_READS_GRADIENTS, TN_WRITES_GRADIENTS, "GRADIENTS"},
                 [TN_ROLE_STATE] = {TN_READS_PARAMETERS, TN_WRITES_PARAMETERS, "PARAMETERS"}};
    const tn_role role = tensor ? tn_body_of(tensor)->role : TN_ROLE_NONE;
    if (role == TN_ROLE_STATE && tn_instance_of(self) == tn_instances_of(self)->weights->optimizer) return true;
    if (!needs[role].what ||
        tn_instance_of(self)->module.descriptor.needs & (needs[role].writes | (writing ? 0 : needs[role].reads)))
        return true;
    tn_report(tn_error_of(self), TN_FAILED, "to %s this tensor, its descriptor's `needs` must have TN_%s_%s",
              writing ? "edit" : "read", writing ? "WRITES" : "READS", needs[role].what);
    return false;
}

static const void *read_values(tn_instance *self, tn_tensor *tensor, tn_dtype dtype) {
    return declared(self, tensor, false) ? tn_read(tn_engine_of(self), tensor, dtype) : NULL;
}

// Any other host tensor is the plugin's own.
static tn_status check_change(tn_instance *self, const tn_batch *batch, const tn_tensor *tensor) {
    const tn_pass *pass = tn_engine_of(self)->pass;
    bool trained_on = pass && ((batch && batch == pass->batch) || (tensor && !tn_on_host(tensor)));
    for (int64_t i = 0; pass && tensor && i < pass->batch->field_count; i++)
        trained_on |= pass->batch->fields[i].tensor == tensor;
    return trained_on ? tn_require_all_ranks(self, "changes a pass", false) : TN_OK;
}

static void *edit_values(tn_instance *self, tn_tensor *tensor, tn_dtype dtype) {
    if (check_change(self, NULL, tensor) != TN_OK || tn_require_all_pieces(self, tensor) != TN_OK) return NULL;
    return declared(self, tensor, true) ? tn_edit(tn_engine_of(self), tensor, dtype) : NULL;
}

// A product must not stay pending beyond the weights that it reads.
static tn_tensor *retain(tn_instance *self, tn_tensor *tensor) {
    if (!tensor || (tn_body_of(tn_local(tensor))->pending && !tn_materialize(tn_engine_of(self), tn_local(tensor))))
        return NULL;
    // A view of a weight that ZeRO has gathered would go stale, whereas a mere handle acquires the values at each use.
    if (tn_leaf_of(tensor) && tn_piece_of(tn_local(tensor))) tn_drop_values(tn_local(tensor));
    tn_instance_of(self)->retained++;
    tn_instance_of(self)->activations += tn_tape_is_activation(tn_engine_of(self), tensor);
    return tn_retain(tensor);
}

static void release(tn_instance *self, tn_tensor *tensor) {
    tn_instance_of(self)->retained -= tensor != NULL;
    tn_instance_of(self)->activations -= tn_tape_is_activation(tn_engine_of(self), tensor);
    tn_release(tensor);
}

static const void *retain_values(tn_instance *self, tn_tensor *tensor, tn_dtype dtype, tn_tensor **holder) {
    if (!holder) return tn_fail_null(tn_error_of(self), "`retain_values` needs a place for the holder");
    *holder = retain(self, declared(self, tensor, false) ? tn_snapshot(tn_engine_of(self), tensor, dtype) : NULL);
    return tn_data(*holder);
}

static tn_batch *micro_batch(tn_instance *self) {
    return tn_engine_of(self)->pass ? tn_engine_of(self)->pass->batch : NULL;
}

static int64_t samples(tn_instance *self, const tn_batch *batch) {
    (void)self;
    return batch ? tn_batch_samples(batch) : 0;
}

static tn_tensor *field(tn_instance *self, const tn_batch *batch, const char *name) {
    tn_kv_cache_note_field(tn_engine_of(self), name);
    return batch ? tn_batch_field(batch, name) : NULL;
}

static tn_tensor *require(tn_instance *self, const tn_batch *batch, const char *name) {
    tn_kv_cache_note_field(tn_engine_of(self), name);
    return tn_batch_require(tn_engine_of(self), batch ? batch : &(tn_batch){0}, name);
}

static const char *field_name(tn_instance *self, const tn_batch *batch, int64_t index) {
    (void)self;
    return batch && index >= 0 && index < batch->field_count ? batch->fields[index].name : NULL;
}

static tn_status set_field(tn_instance *self, tn_batch *batch, const char *name, tn_tensor *tensor) {
    TN_TRY(check_change(self, batch, NULL));
    return batch ? tn_batch_set_field(tn_engine_of(self), batch, name, tensor)
                 : tn_fail(tn_error_of(self), "the batch is NULL");
}

static const int64_t *lengths(tn_instance *self, const tn_batch *batch) {
    return tn_batch_lengths(tn_engine_of(self), batch ? batch : &(tn_batch){0});
}

static tn_status truncate_batch(tn_instance *self, tn_batch *batch, int64_t length) {
    TN_TRY(check_change(self, batch, NULL));
    return tn_batch_truncate(tn_engine_of(self), batch ? batch : &(tn_batch){0}, length);
}

static tn_random random_stream(tn_instance *self, const tn_batch *batch, int64_t row) {
    const uint64_t key =
        tn_key(tn_key(tn_caller_of(self)->key, (uint64_t)self->run->step), (uint64_t)self->run->training);
    return (tn_random){tn_key(key, (uint64_t)(batch && row >= 0 ? tn_batch_id(batch, row) : TN_WHOLE_BATCH)), 0};
}

static tn_status reduce(tn_instance *self, int32_t group, int32_t how, double *values, int64_t count) {
    if (group < TN_WORLD || group > TN_PIPELINE_GROUP || how < TN_SUM || how > TN_MIN || !values || count < 0)
        return tn_fail(tn_error_of(self), "`reduce` needs a group, TN_SUM, TN_MAX or TN_MIN, and values");
    TN_TRY(tn_require_all_ranks(self, "calls `reduce`", true));
    if (group == TN_WORLD || group == TN_DATA_GROUP)
        TN_TRY(tn_rounds_drain(tn_instances_of(self)->weights, tn_engine_of(self)));
    return tn_all_reduce(tn_context_of(self)->world->groups[group], values, count, TN_F64, how, NULL);
}

static const void *service(tn_instance *self, const char *id) {
    static const tn_own_op_services own_ops = {sizeof own_ops, tn_op_apply};
    static const struct {
        const char *id;
        const void *table;
    } tables[] = {{"ops/1", &tn_op_service_table},
                  {"own-op/1", &own_ops},
                  {"data/1", &tn_data_service_table},
                  {"hooks/1", &tn_hook_service_table},
                  {"records/1", &tn_record_service_table},
                  {"rewards/1", &tn_reward_service_table},
                  {"models/1", &tn_model_service_table},
                  {"model-config/1", &tn_model_config_service_table},
                  {"parameters/1", &tn_parameter_service_table},
                  {"profile/1", &tn_profile_service_table}};
    (void)self;
    for (int64_t i = 0; i < TN_COUNT(tables); i++)
        if (strcmp(id, tables[i].id) == 0) return tables[i].table;
    return NULL;
}

const tn_host tn_host_services = {
    .size = sizeof tn_host_services,
    .service = service,
    .fail = fail,
    .log = log_line,
    .setting = setting,
    .request = request,
    .scratch = scratch,
    .allocate = allocate,
    .new_tensor = new_tensor,
    .read = read_values,
    .edit = edit_values,
    .retain = retain,
    .release = release,
    .micro_batch = micro_batch,
    .samples = samples,
    .field = field,
    .require = require,
    .field_name = field_name,
    .set_field = set_field,
    .lengths = lengths,
    .truncate = truncate_batch,
    .random = random_stream,
    .uniform = tn_random_uniform,
    .normal = tn_random_normal,
    .beta = tn_random_beta,
    .add_metric = tn_add_metric,
    .start_timer = tn_start_timer,
    .stop_timer = tn_stop_timer,
    .reduce = reduce,
    .retain_values = retain_values,
};
