// A classifier's labels. The model's folder, the run file and the data each have a say, and the outcome goes into the
// config as transformers' id2label, label2id and num_labels.
#pragma once

#include "host/config/node.h"
#include "host/model/task.h"

#include <jansson.h>
#include <tenter/model.h>

// transformers' problem_type. Only a sequence classifier has another than the first.
typedef enum tn_problem_type { TN_SINGLE_LABEL, TN_MULTI_LABEL, TN_REGRESSION } tn_problem_type;

typedef struct tn_labels {
    // The model sets these.
    tn_arena *arena;
    const char *folder;     // or NULL
    const tn_node *options; // the run file's config keys
    json_t *config;
    bool training;
    const tn_task *task;

    bool read;
    bool decided;                  // the model has asked for them, so it is a classifier
    int64_t count;                 // 0 while nothing has said
    const char **names;            // by label; NULL while they have none
    int64_t stored;                // how many the folder's head has
    bool count_given, names_given; // by the run file
    bool other_classes;            // the data's classes have replaced the folder's
    tn_problem_type problem_type;  // once they are decided
} tn_labels;

// As tn_model_config_services.label_classes. Only the `first` dataset may bring new classes.
tn_status tn_labels_of_classes(tn_labels *own, bool first, const char *place, const char *const *names, int64_t count,
                               int64_t *labels);
// Before they are decided: whether the model is one for regression, so that whole numbers are no classes.
tn_status tn_labels_want_numbers(tn_labels *own, bool *wanted);
// Fixes `count`, and writes the config's keys.
tn_status tn_labels_decide(tn_labels *own, const tn_data_info *data);
// Whether they are others than the folder's head is for.
static inline bool tn_labels_are_new(const tn_labels *own) {
    return own->read && (own->other_classes || own->count != own->stored);
}
// Whether a parameter of a pretrained model's head starts anew. The loss of a head that nothing has trained would mean
// nothing, so it does so only in training.
static inline bool tn_labels_renew(const tn_labels *own, uint64_t flags, bool in_folder) {
    return own->training && flags & (TN_HEAD | TN_OPTIONAL) &&
           (!in_folder || (flags & TN_HEAD && tn_labels_are_new(own)));
}
