// What the services work on. A plugin calls a service with its `self`, which leads to its list of instances and from
// there to this. A teacher and a dry run have contexts of their own, so their plugins cannot disturb the run's.
#pragma once

#include "host/parallel/requests.h"
#include "host/step/step.h"

typedef struct tn_context {
    const tn_node *resolved; // the settings, as run.yaml has them
    tn_world *world;
    tn_model *model;
    tn_datasets *data;
    tn_step *step;
    tn_metrics *metrics; // NULL to drop them
    tn_requests *requests;
    bool logs; // this rank is among log_ranks
} tn_context;

static inline tn_instances *tn_instances_of(tn_instance *self) { return tn_instance_of(self)->list; }
static inline tn_context *tn_context_of(tn_instance *self) { return tn_instances_of(self)->context; }
static inline tn_error *tn_error_of(tn_instance *self) { return tn_engine_of(self)->error; }

// The thread that reads data ahead is at no particular step, and has no device. The deed reads as "`request`".
static inline tn_status tn_require_main_thread(tn_instance *self, const char *deed) {
    return tn_engine_of(self)->device ? TN_OK
                                      : tn_fail(tn_error_of(self), "%s cannot be used while data is read", deed);
}
