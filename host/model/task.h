// A model's task: which head it has, and so what its labels mean. The plugin lists the tasks that it has, and the run
// file or the model's folder chooses one.
#pragma once

#include "host/plugins/instances.h"

#include <jansson.h>

// Both are NULL if the plugin lists no tasks.
typedef struct tn_task {
    const char *name;
    const char *class; // transformers', for the model's type
} tn_task;

// By the run file's `task`, or else by the task_type of `adapter`, a PEFT folder or NULL, or else by the config's
// `architectures`.
tn_status tn_task_choose(tn_task *task, tn_arena *arena, const tn_plugin_instance *model, const tn_node *config,
                         const char *adapter);
// The keys that a run file may give a model with this task, as "a|b".
const char *tn_task_keys(const tn_task *task);
// PEFT's task_type, or NULL if it has none for this class.
const char *tn_task_type_of(const char *class);

static inline bool tn_task_is(const tn_task *task, const char *name) {
    return task->name && strcmp(task->name, name) == 0;
}
// Refuses a model that is known to be no language model. `purpose` says what needs one.
tn_status tn_task_need_causal_lm(const tn_task *task, const char *purpose, tn_error *error);
