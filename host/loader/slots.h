// The table of slots: everything that the host knows about each function that a plugin can fill. Calling a slot, the
// profile, `plugin show`, `plan` and the man page all read it, and nothing else tells slots apart by their names.
#pragma once

#include <stdbool.h>
#include <tenter/extend.h>
#include <tenter/optimizer.h>
#include <tenter/reward.h>
#include <tenter/sampler.h>
#include <tenter/schedule.h>

// A table that the plugin lacks is all zero.
typedef struct tn_tables {
    tn_process_table process;
    tn_split_table split;
    tn_schedule_table schedule;
    tn_step_table step;
    tn_callback_table callback;
    tn_model_table model;
    tn_criterion_table criterion;
    tn_dataset_table dataset;
    tn_optimizer_table optimizer;
    tn_lr_table lr;
    tn_extend_table extend;
    tn_sampler_table sampler;
    tn_reward_table reward;
} tn_tables;

// Which ranks run a slot, and so whose metrics count. A figure is to be counted once for each data replica.
typedef enum tn_slot_ranks {
    TN_TOGETHER,    // all at once, so it may reduce, and may see sharded parameters whole
    TN_APART,       // each in its own time, with the same result
    TN_OWN_SHARE,   // each for its own layers or parameters
    TN_FIRST_CHUNK, // every chunk of a pipeline, of which the first sees what a single process would
    TN_LAST_CHUNK   // likewise, the last
} tn_slot_ranks;

typedef enum tn_phase { TN_IN_SETUP, TN_IN_LOOP, TN_IN_LOAD, TN_IN_PASS, TN_IN_UPDATE } tn_phase;

enum {
    TN_REQUIRED = 1 << 0,    // a table without it is refused
    TN_HOOK = 1 << 1,        // it fires on every instance that has it, in the run file's order
    TN_REVERSED = 1 << 2,    // or in the opposite order, so that pairs nest
    TN_SEES_LOGITS = 1 << 3, // and so may take a multiple of their memory
    TN_HAS_EFFECTS = 1 << 4, // it may write a file or send a message, so a dry run calls it only with TN_MAY_REHEARSE
    TN_IN_MODEL = 1 << 5,    // it computes part of a layer, so its ops' results may stay sharded
    TN_BEFORE = TN_HOOK | TN_HAS_EFFECTS,
    TN_AFTER = TN_BEFORE | TN_REVERSED
};

// In the order in which they fire.
// clang-format off
#define TN_SLOTS(X) \
    X(dataset,   open,                  TN_IN_SETUP,  TN_APART,       TN_REQUIRED) \
    X(dataset,   class_of,              TN_IN_SETUP,  TN_APART,       0) \
    X(sampler,   survey,                TN_IN_SETUP,  TN_APART,       TN_HOOK) \
    X(model,     build,                 TN_IN_SETUP,  TN_APART,       TN_REQUIRED) \
    X(extend,    declare,               TN_IN_SETUP,  TN_APART,       TN_HOOK) \
    X(schedule,  chunks,                TN_IN_SETUP,  TN_APART,       0) \
    X(extend,    initialize,            TN_IN_SETUP,  TN_OWN_SHARE,   TN_HOOK) \
    X(extend,    merge,                 TN_IN_SETUP,  TN_APART,       0) \
    X(callback,  on_train_check,        TN_IN_SETUP,  TN_TOGETHER,    TN_HOOK) \
    X(schedule,  pre_processing,        TN_IN_SETUP,  TN_TOGETHER,    0) \
    X(callback,  on_checkpoint_load,    TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(callback,  on_train_start,        TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(callback,  on_train_epoch_start,  TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(callback,  on_batch_start,        TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(schedule,  forward_backward_step, TN_IN_LOOP,   TN_TOGETHER,    0) \
    X(sampler,   batch_size,            TN_IN_LOAD,   TN_APART,       TN_HOOK) \
    X(sampler,   choose,                TN_IN_LOAD,   TN_APART,       TN_HOOK) \
    X(dataset,   read,                  TN_IN_LOAD,   TN_APART,       TN_REQUIRED) \
    X(process,   process,               TN_IN_LOAD,   TN_APART,       TN_HOOK) \
    X(reward,    reward,                TN_IN_LOAD,   TN_APART,       TN_REQUIRED | TN_HOOK) \
    X(split,     split,                 TN_IN_LOAD,   TN_APART,       TN_REQUIRED) \
    X(process,   process_micro_batch,   TN_IN_LOAD,   TN_APART,       TN_HOOK) \
    X(schedule,  plan,                  TN_IN_LOAD,   TN_APART,       TN_REQUIRED) \
    X(step,      before_forward,        TN_IN_PASS,   TN_FIRST_CHUNK, TN_BEFORE) \
    X(extend,    around_layer,          TN_IN_PASS,   TN_OWN_SHARE,   TN_HOOK | TN_IN_MODEL) \
    X(model,     forward,               TN_IN_PASS,   TN_OWN_SHARE,   TN_REQUIRED | TN_IN_MODEL) \
    X(extend,    around_embedding,      TN_IN_PASS,   TN_OWN_SHARE,   TN_HOOK | TN_IN_MODEL) \
    X(extend,    around_convolution,    TN_IN_PASS,   TN_OWN_SHARE,   TN_HOOK | TN_IN_MODEL) \
    X(extend,    around_linear,         TN_IN_PASS,   TN_OWN_SHARE,   TN_HOOK | TN_IN_MODEL) \
    X(step,      after_layer,           TN_IN_PASS,   TN_OWN_SHARE,   TN_AFTER | TN_SEES_LOGITS) \
    X(step,      after_forward,         TN_IN_PASS,   TN_LAST_CHUNK,  TN_AFTER | TN_SEES_LOGITS) \
    X(step,      post_helper_func,      TN_IN_PASS,   TN_OWN_SHARE,   TN_BEFORE | TN_SEES_LOGITS) \
    X(step,      before_criterion,      TN_IN_PASS,   TN_OWN_SHARE,   TN_BEFORE | TN_SEES_LOGITS) \
    X(criterion, loss,                  TN_IN_PASS,   TN_OWN_SHARE,   TN_REQUIRED | TN_SEES_LOGITS) \
    X(step,      after_criterion,       TN_IN_PASS,   TN_OWN_SHARE,   TN_AFTER | TN_SEES_LOGITS) \
    X(step,      before_backward,       TN_IN_PASS,   TN_LAST_CHUNK,  TN_BEFORE) \
    X(step,      after_backward,        TN_IN_PASS,   TN_FIRST_CHUNK, TN_AFTER) \
    X(schedule,  optimizer_step,        TN_IN_LOOP,   TN_TOGETHER,    0) \
    X(lr,        rate,                  TN_IN_UPDATE, TN_TOGETHER,    TN_REQUIRED) \
    X(step,      before_optimizer_step, TN_IN_UPDATE, TN_TOGETHER,    TN_BEFORE) \
    X(optimizer, update,                TN_IN_UPDATE, TN_OWN_SHARE,   TN_REQUIRED) \
    X(step,      after_optimizer_step,  TN_IN_UPDATE, TN_TOGETHER,    TN_AFTER) \
    X(callback,  on_batch_end,          TN_IN_LOOP,   TN_TOGETHER,    TN_AFTER) \
    X(callback,  on_log,                TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(callback,  on_train_epoch_end,    TN_IN_LOOP,   TN_TOGETHER,    TN_AFTER) \
    X(callback,  on_validation_start,   TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(callback,  on_validation_end,     TN_IN_LOOP,   TN_TOGETHER,    TN_AFTER) \
    X(callback,  on_checkpoint_save,    TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(callback,  on_train_end,          TN_IN_LOOP,   TN_TOGETHER,    TN_AFTER) \
    X(callback,  on_export,             TN_IN_LOOP,   TN_TOGETHER,    TN_BEFORE) \
    X(model,     describe_gguf,         TN_IN_SETUP,  TN_APART,       0)
// clang-format on

typedef struct tn_slot {
    const char *table, *name;
    size_t offset; // in tn_tables
    tn_phase phase;
    tn_slot_ranks ranks;
    uint32_t flags;
} tn_slot;

#define TN_SLOT_NUMBER(table, name, ...) TN_SLOT_##name,
enum { TN_SLOTS(TN_SLOT_NUMBER) TN_SLOT_COUNT };
extern const tn_slot tn_slots[TN_SLOT_COUNT];

#define TN_SLOT(name) (&tn_slots[TN_SLOT_##name])
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TN_EACH_SLOT(slot) for (const tn_slot *slot = tn_slots; slot < tn_slots + TN_SLOT_COUNT; slot++)

bool tn_slot_is_filled(const tn_slot *slot, const tn_tables *tables);
