// A classifier's labels. The model's folder, the run file and the data each have a say, and the outcome goes into the
// config as transformers' id2label, label2id and num_labels.
#pragma once

#include <stdbool.h>
#include <tenter/plugin.h>

struct tn_trainer;
struct tn_weight;

typedef struct tn_labels {
    bool read;
    int64_t count;                 // 0 while nothing has said
    const char **names;            // by label; NULL while they have none
    int64_t stored;                // how many the folder's head has
    bool count_given, names_given; // by the run file
    bool other_classes;            // the data's classes have replaced the folder's
} tn_labels;

// tn_model_config_services.label_classes and tn_model_builder.labels
tn_status tn_labels_of_classes(tn_instance *self, const char *place, const char *const *names, int64_t count,
                               int64_t *labels);
int64_t tn_labels_settle(tn_instance *self);

// Whether a parameter of a pretrained model starts from its spec. If so, tells the user.
bool tn_labels_renew(const struct tn_trainer *trainer, const struct tn_weight *weight, bool in_folder);
