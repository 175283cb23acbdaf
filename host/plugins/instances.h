// The plugins of one run. An instance is one use of a plugin, with options and state of its own; a run may have the
// same plugin twice. Instances are kept in the order in which they were made, which is the same on all ranks and is the
// order in which hooks fire. They are destroyed in the opposite order.
#pragma once

#include "host/loader/catalog.h"
#include "host/parallel/layout.h"
#include "host/weights/gather.h"

#include <tenter/profile.h>

typedef struct tn_span_queue {
    bool on;
    tn_span *spans; // malloc'ed
    int64_t count, taken;
} tn_span_queue;

typedef struct tn_plugin_instance {
    tn_caller caller; // first, so that a plugin's `self` leads here
    struct tn_instances *home,
        *list; // the one that it was made for, and the one that it works for; see tn_instance_lend
    tn_choice choice;
    tn_module module;
    const char *path; // of its file; NULL if it is part of the program
    int64_t number;   // its place in the list, from 1
    const char *key;  // where the run file names it: "optim", or "hooks.ema"
    bool hook;        // it has no role, only hooks
    bool muted;       // it is limited to other ranks
    bool copy;        // of a hook, for a dry run; what it logs is dropped
    bool created;     // so that `destroy` is due
    tn_arena arena;   // freed right after `destroy`

    struct tn_call *call;            // the innermost that is under way, or NULL
    tn_gather *gathers;              // one for each weight, once a slot has needed them whole
    struct tn_mapped_arrays *mapped; // the files that it has from `map_arrays`
    struct tn_corpus *corpus;        // of a reader of records
    int64_t retained;                // tensors that it has retained and not released
    int64_t activations;             // of those, the ones of the forward pass under way that have a gradient
    bool warned_of_activations;
    bool known, unchanged; // to the checkpoint that the run resumed from; see checkpoint/changes.h
    double seconds;
    int64_t calls;
    tn_span_queue spans;
} tn_plugin_instance;

typedef struct tn_instances {
    tn_plugin_instance **items;
    int64_t count;

    // What they work with. The owner sets these before the first is made.
    tn_arena *arena;
    tn_engine *engine;
    tn_run *run;
    tn_weights *weights;
    const tn_catalog *catalog;
    const tn_layout *layout;
    const tn_host *services;
    struct tn_context *context; // what the services work on
    uint64_t seed;
    double start_time;
    bool dry; // slots with TN_HAS_EFFECTS are left out, unless a plugin allows them

    bool in_batch;
    int recording; // instances that keep spans
} tn_instances;

#define TN_SELF(it) (&(it)->caller.instance)
static inline tn_plugin_instance *tn_instance_of(tn_instance *self) { return (tn_plugin_instance *)self; }
// NULL if the run has none.
static inline tn_plugin_instance *tn_instance_with_key(const tn_instances *instances, const char *key) {
    TN_EACH(instance, instances)
        if (key && strcmp(instance->key, key) == 0) return instance;
    return NULL;
}

// The first whose descriptor has one of the flags, or NULL.
static inline tn_plugin_instance *tn_instance_with_flag(const tn_instances *instances, uint32_t flags) {
    TN_EACH(instance, instances)
        if (instance->module.descriptor.flags & flags) return instance;
    return NULL;
}

// Has an instance work for another list's run, or on another engine, until it is taken back. Its hooks stay at home.
static inline void tn_instance_lend(tn_plugin_instance *instance, tn_instances *list, tn_engine *engine) {
    instance->list = list;
    instance->caller.instance.run = list->run;
    instance->caller.engine = engine;
    instance->arena.error = engine->error;
}
static inline void tn_instance_take_back(tn_plugin_instance *instance) {
    tn_instance_lend(instance, instance->home, instance->home->engine);
}
