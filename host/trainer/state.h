// A trainer is a worker, what it was asked for, and what it writes. Only this folder sees it; other code uses
// tenter/trainer.h and extras.h.
#pragma once

#include "host/checkpoint/resume.h"
#include "host/checkpoint/save.h"
#include "host/parallel/watchdog.h"
#include "host/plugins/lifetime.h"
#include "host/worker/worker.h"

#include <tenter/trainer.h>

typedef enum tn_purpose {
    TN_UNSTARTED,
    TN_TO_TRAIN,
    TN_TO_EVALUATE,
    TN_TO_PLAN,
    TN_TO_GENERATE,
    TN_TO_EXPORT
} tn_purpose;

// Such a trainer is one process with a model, and has no data, hooks or optimizer.
static inline bool tn_needs_only_model(tn_purpose purpose) {
    return purpose == TN_TO_GENERATE || purpose == TN_TO_EXPORT;
}

// What a trainer that only counts a layout has from another.
typedef struct tn_lent {
    const tn_trainer *lender;
    tn_batch sample; // the longest
} tn_lent;

struct tn_trainer {
    tn_error error;
    tn_arena arena;

    // What was asked for.
    tn_purpose purpose;
    uint32_t flags; // tn_trainer_train's
    tn_node *tree, *added_hooks, *removed_hooks;
    tn_attachment *attachments; // malloc'ed
    int64_t attachment_count;
    tn_folder *folders;
    int32_t planned_ranks;       // 0 is the fewest
    tn_lent *lent;               // or NULL
    void (*after_joining)(void); // optional

    // What comes of that.
    tn_settings settings;
    tn_node *resolved; // what run.yaml says
    tn_catalog catalog;
    tn_worker worker;
    tn_watchdog watchdog;
    tn_progress done;
    atomic_bool training_began;
    bool saved_to_evaluate, signed_failure;

    // What it writes and reads.
    tn_output output;
    const char *export_dir; // once training has written it
    tn_exporter exporter;
    tn_run_state state;
    tn_saver saver;
    tn_resumer resumer;
};
