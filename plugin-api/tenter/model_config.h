// What the model's folder says about its inputs and labels, for datasets to follow and to add to. Use it in `open`.
//
// The training data is opened first, and it alone changes anything. So the evaluation data follows the training data,
// and the exported folder describes what the model was trained on.
#ifndef TENTER_MODEL_CONFIG_H
#define TENTER_MODEL_CONFIG_H

#include "plugin.h"

// The tasks that the host and the shipped datasets know, with a batch's labels for each. A model may have others.
#define TN_CAUSAL_LM "causal-lm"                             // [B,T]: the next token
#define TN_MASKED_LM "masked-lm"                             // [B,T]: the token that was hidden there; or none yet
#define TN_SEQUENCE_CLASSIFICATION "sequence-classification" // [B]: a class; or as fp32 [B] or [B,labels]
#define TN_TOKEN_CLASSIFICATION "token-classification"       // [B,T]: the token's class
#define TN_IMAGE_CLASSIFICATION "image-classification"       // [B]: a class

typedef struct tn_model_config_services {
    uint64_t size;
    // The object in a JSON file of the model's folder, as text, with this run's changes so far. Every model has a
    // "config.json". NULL, without a failure, if there is no such file. *place, for messages, says where it is from.
    const char *(*read)(tn_instance *self, const char *file, const char **place);
    // Adds or replaces such a file, other than config.json, for later reads and in the export.
    tn_status (*write)(tn_instance *self, const char *file, const char *json);
    // Stores the label of each named class. They are the model's, if its id2label has all of the names. Otherwise the
    // classes become the model's labels in the order given, and its head starts anew. `place` is for messages.
    tn_status (*label_classes)(tn_instance *self, const char *place, const char *const *names, int64_t count,
                               int64_t *labels);
    // Since ABI 1.1: the model's task, or NULL if its plugin lists none. Any plugin but the model may ask, at any time.
    const char *(*task)(tn_instance *self);
    // Likewise, once the model is built: a text in its config by its dotted key, as "problem_type" or "id2label.3".
    // NULL if there is none.
    const char *(*text)(tn_instance *self, const char *key);
} tn_model_config_services;

static inline const tn_model_config_services *tn_get_model_config(tn_instance *self) {
    return (const tn_model_config_services *)self->host->service(self, "model-config/1");
}

static inline int tn_has_task(tn_instance *self, const char *name) {
    const char *task = tn_get_model_config(self)->task(self);
    return task && strcmp(task, name) == 0;
}

#endif
