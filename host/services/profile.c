// "profile/1": the times that plugins/profile.h takes.
#include "host/services/context.h"
#include "host/services/services.h"

static const tn_cost *cost(tn_instance *self, int64_t index) {
    const tn_instances *all = tn_instances_of(self);
    const tn_plugin_instance *it = index >= 0 && index < all->count ? all->items[index] : NULL;
    tn_cost *found = it ? tn_scope_allocate(tn_engine_of(self), 1, sizeof *found) : NULL;
    if (found) *found = (tn_cost){sizeof *found, it->choice.id, it->choice.name, it->hook, it->calls, it->seconds};
    return found;
}

static void record(tn_instance *self, int32_t on) {
    tn_span_queue *queue = &tn_instance_of(self)->spans;
    tn_instance_of(self)->home->recording += (on != 0) - queue->on;
    queue->on = on != 0;
}

static const tn_span *take(tn_instance *self) {
    tn_span_queue *queue = &tn_instance_of(self)->spans;
    tn_span *span = queue->taken < queue->count ? tn_scope_allocate(tn_engine_of(self), 1, sizeof *span) : NULL;
    if (span) *span = queue->spans[queue->taken++];
    if (queue->taken == queue->count) queue->taken = queue->count = 0;
    return span;
}

const tn_profile_services tn_profile_service_table = {sizeof tn_profile_service_table, cost, record, take};
