// Everything that a run is. The files of this folder share it; nothing outside sees more than tenter/trainer.h.
#pragma once

#include <stdatomic.h>
#include <stdio.h>
#include <tenter/profile.h>
#include <tenter/trainer.h>

#include "host/config/settings.h"
#include "host/engine/batch.h"
#include "host/engine/tape.h"
#include "host/loader/catalog.h"
#include "host/parallel/buckets.h"
#include "host/parallel/focus.h"
#include "host/parallel/p2p.h"
#include "host/parallel/stages.h"
#include "host/parallel/timeline.h"
#include "host/parallel/watchdog.h"
#include "host/tokenizer/tokenizer.h"
#include "host/trainer/labels.h"
#include "host/trainer/loss_scale.h"
#include "host/trainer/metrics.h"

typedef struct tn_mapped_batch {
    tn_batch batch;
    struct tn_mapped_batch *next;
} tn_mapped_batch;

typedef struct tn_span_queue {
    bool on;
    tn_span *spans; // malloc'ed
    int64_t count, taken;
} tn_span_queue;

// A plugin's instance, as the host sees it.
typedef struct tn_guest {
    tn_caller caller;
    tn_trainer *trainer;
    tn_choice choice;
    tn_module module;
    const char *path; // of its file, or NULL
    int64_t number;   // from 1, the same on all ranks
    bool muted;       // it is limited to other ranks
    tn_arena arena;
    tn_scope scope;        // of the slot that is running
    bool created;          // so that `destroy` is due
    const char *key;       // where the run file names it: "optim", or "hooks.ema"
    bool hook;             // it has no role, only hooks
    bool attached;         // it is part of the program
    bool known, unchanged; // to the checkpoint that the run resumed from; see changes.h
    tn_focus *focuses;     // one for each weight, once a slot has needed them whole
    tn_mapped_batch *mapped;
    double seconds;
    int64_t calls;
    int64_t retained; // tensors that it has retained and not released
    tn_span_queue spans;
    struct tn_guest *previous, *next;
} tn_guest;

// The samples of a dataset that training, or evaluation, uses.
typedef struct tn_samples {
    tn_guest *dataset; // NULL if there are none
    int64_t count;
    int64_t first;          // they are `count` in a row from here,
    const int64_t *indices; // unless this lists them
    int64_t longest_sample; // its index in the dataset
} tn_samples;

static inline int64_t tn_sample_index(const tn_samples *samples, int64_t position) {
    return samples->indices ? samples->indices[position] : samples->first + position;
}

// One micro-batch in one part of the model.
typedef struct tn_leg {
    int64_t first_layer, end_layer;
    tn_batch batch;
    tn_batch as_seen; // by the model, for layers that run again after hooks may have changed `batch`
    tn_pass pass;
    tn_tape tape;
    tn_parcel input, gradient;                  // from the part before, and from the one after
    tn_tensor *outputs, *loss, *input_gradient; // held
} tn_leg;

// The batch under way.
typedef struct tn_step {
    const tn_samples *source;
    int64_t first, count; // positions in the epoch's order
    int64_t share;        // how many of them are this rank's
    tn_batch batch;
    bool *emitted; // by row, while it is split
    int64_t emitted_count;
    tn_leg **micro_batches; // each one's legs, as tn_leg_in finds them
    int64_t micro_batch_count;
    tn_timeline timeline;
    int64_t planning_stage;
    bool loaded, running, gradients_ready, updated;
    double seed;   // of backward
    double weight; // of the loss whose gradients are held
    double tokens, grad_norm, learning_rate;
} tn_step;

// The state of an instance that takes the parameters' place for one use.
typedef struct tn_stand_in {
    tn_guest *guest; // or NULL
    const char *state;
} tn_stand_in;
enum { TN_IN_EVALUATION, TN_IN_EXPORT, TN_STAND_IN_USES }; // the bits of TN_FOR_EVALUATION and TN_FOR_EXPORT
static inline const char *tn_stand_in_use(int use) { return use == TN_IN_EXPORT ? "export" : "evaluation"; }

struct tn_frozen_model {
    tn_trainer *trainer; // which borrows the catalog, and while it runs the device
    tn_frozen_model *next;
};

typedef struct tn_wishes {
    const tn_guest *stopped_by; // or NULL
    bool evaluate, save;
} tn_wishes;

// What `host plan` counts for one stage's passes.
typedef struct tn_ledger {
    int64_t bytes, peak_bytes;
    double sent[TN_GROUPS];
} tn_ledger;

typedef struct tn_attachment {
    const tn_plugin *plugin;
    void *state;
    struct tn_attachment *next;
} tn_attachment;

typedef enum tn_purpose { TN_UNSTARTED, TN_TO_TRAIN, TN_TO_EVALUATE, TN_TO_PREVIEW, TN_TO_GENERATE } tn_purpose;

struct tn_trainer {
    tn_error error;
    tn_arena arena;
    tn_purpose purpose;
    uint32_t flags; // tn_trainer_train's

    // What was asked for.
    tn_node *tree, *added_hooks, *removed_hooks;
    tn_attachment *attachments;
    tn_folder *folders;
    tn_settings settings;
    tn_node *resolved; // what run.yaml says

    // Whom it runs with.
    int32_t planned_ranks; // for a preview; 0 is the fewest
    tn_world world;
    tn_watchdog watchdog;
    void (*after_joining)(void); // optional
    tn_stages stages;
    tn_buckets buckets;
    tn_ledger *ledgers; // one for each stage, or NULL
    bool logs, signed_failure;

    // What it runs with.
    tn_catalog catalog;
    tn_guest *first_guest, *last_guest;
    tn_guest *model, *criterion, *optimizer, *lr_scheduler, *schedule, *split;
    tn_engine engine;
    tn_tokenizer *tokenizer; // NULL until it is needed
    tn_samples train, eval;
    tn_data_info data;
    struct json_t *fingerprint; // of the data, in a run that saves checkpoints
    struct tn_reader *reader;
    struct json_t *config; // the model's config.json
    tn_node *layers;       // a list of names
    tn_labels labels;
    tn_frozen_model *frozen_models;
    struct tn_side_file *side_files; // of the source folders
    struct json_t *model_files;      // by name: the JSON files that the training data adds to the model's folder

    // Where it is.
    tn_run run;
    tn_step step;
    tn_metrics metrics;
    int64_t updates;
    tn_loss_scale loss_scale;
    double start_time;
    int recording; // instances that keep spans
    struct {
        int64_t logged, epoch_ended, evaluated, saved; // the steps after which these last happened
        int64_t skipped;                               // these three are of the last step
        double grad_norm, learning_rate;
    } done;
    struct {
        int64_t elements;     // the most in a micro-batch's largest field; 0 until it is measured
        int64_t memory_bytes; // of the device that it was measured for
        bool stale;           // the checkpoint's is for other settings
    } fit;
    tn_stand_in stand_ins[TN_STAND_IN_USES];
    tn_wishes wishes, agreed; // this rank's since the last vote, and the job's
    bool other_evaluation;    // than the checkpoint's
    bool saved_to_evaluate;
    bool warned_of_no_gradient, warned_of_unlike_state;
    atomic_int interruption; // its number; 0 for none, and -1 before training begins
    int interrupted_by;      // that of any rank, at the last vote
    struct tn_saving *saving;
    struct tn_resuming *resuming;

    // What it writes.
    int lock;        // output_dir, or -1
    FILE *log;       // metrics.jsonl
    char *last_line; // malloc'ed
};

static inline tn_guest *tn_guest_of(tn_instance *self) { return (tn_guest *)self; }
static inline tn_trainer *tn_trainer_of(tn_instance *self) { return tn_guest_of(self)->trainer; }

// A process has a leg for each part that it runs: its stage's chunks, or when it pretends, all parts.
static inline int64_t tn_leg_stride(const tn_trainer *trainer) {
    return trainer->world.pretending ? 1 : trainer->stages.stages;
}
static inline int64_t tn_leg_count(const tn_trainer *trainer) {
    return tn_stages_parts(&trainer->stages) / tn_leg_stride(trainer);
}
static inline tn_leg *tn_leg_in(const tn_trainer *trainer, int64_t micro_batch, int64_t part) {
    return &trainer->step.micro_batches[micro_batch][part / tn_leg_stride(trainer)];
}

static inline bool tn_shards_optimizer(const tn_trainer *trainer) {
    return trainer->settings.zero_1 && trainer->run.data.size > 1;
}
static inline bool tn_shards_model(const tn_trainer *trainer) {
    return trainer->run.tensor.size * trainer->run.pipeline.size > 1;
}
