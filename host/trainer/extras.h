// What Tenter's own commands do with a trainer, beyond tenter/trainer.h.
#pragma once

#include "host/export/job.h"
#include "host/generation/answers.h"
#include "host/loader/catalog.h"

#include <tenter/trainer.h>

// In place of tn_trainer_train. `ranks` is the job's size, or 0 for the least that the layout allows.
tn_status tn_trainer_plan(tn_trainer *trainer, int32_t ranks);
// Likewise: lists the layouts that fit on so many ranks, each with so much memory.
tn_status tn_trainer_advise(tn_trainer *trainer, int32_t ranks, int64_t memory_bytes);
// Likewise. `stream` is NULL on the ranks that do not print.
tn_status tn_trainer_predict(tn_trainer *trainer, FILE *stream);
// Likewise, for settings that name a model folder. `stand_in` is as in tn_export_source.
tn_status tn_trainer_generate(tn_trainer *trainer, const tn_stored *stand_in, const tn_questions *questions);
// Likewise, for settings whose model folder is the job's source.
tn_status tn_trainer_export(tn_trainer *trainer, const tn_export_job *job);

// Before it starts: the settings so far, to be changed in place, and the memory that they are in.
tn_node *tn_trainer_tree(tn_trainer *trainer, tn_arena **arena);
// Puts one file first on the search path. The catalog's files are not probed again.
tn_status tn_trainer_add_plugin_file(tn_trainer *trainer, const char *path, const tn_catalog *known);
// Has each own op's backward kernel tested by finite differences, every time that it runs.
void tn_trainer_check_own_ops(tn_trainer *trainer);
// Has the function called once MPI has started.
void tn_trainer_after_joining(tn_trainer *trainer, void (*function)(void));

// Whether all ranks of the job have its failure.
bool tn_trainer_failure_is_shared(const tn_trainer *trainer);
// The part of tn_trainer_free in which plugins still run.
void tn_trainer_stop(tn_trainer *trainer);

// As tn_trainer_interrupt, but if training has not begun, it ends before its first step.
void tn_trainer_interrupt_when_ready(tn_trainer *trainer, int number);
// For a signal handler: the plugin that this thread is likely to be working for, or NULL, and the last step saved.
const tn_plugin_instance *tn_trainer_suspect(const tn_trainer *trainer, int64_t *saved);
