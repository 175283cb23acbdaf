#include "host/plugins/profile.h"

void tn_span_end(tn_instances *instances, tn_plugin_instance *instance, const char *name, double start) {
    const double end = tn_seconds(), zero = instances->start_time;
    if (instance) {
        instance->seconds += end - start;
        instance->calls++;
    }
    if (!instances->recording) return;
    const tn_span span = {sizeof span, instance ? instance->choice.id : NULL, name, instances->run->step, start - zero,
                          end - zero};
    TN_EACH(reader, instances) {
        tn_span_queue *queue = &reader->spans;
        if (queue->on && tn_grow(instances->arena->error, &queue->spans, queue->count, sizeof span) == TN_OK)
            queue->spans[queue->count++] = span;
    }
}
