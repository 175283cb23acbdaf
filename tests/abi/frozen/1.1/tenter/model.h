// Models: parameters, and a forward pass written as a list of layers. The engine derives the rest.
//
// A model plugin is named after transformers' `model_type`, and its options are config.json's keys. The host fills
// them from the model's folder and the run file, and writes their final values to the exported config.json.
#ifndef TENTER_MODEL_H
#define TENTER_MODEL_H

#include "dataset.h"
#include "gguf.h"
#include "model_config.h"
#include "ops.h"

enum {
    TN_NO_DECAY = 1 << 0,
    // Of a task's head. In training it starts anew if the folder lacks it, or if the labels are not the folder's.
    TN_HEAD = 1 << 1,
    // Its layer only looks up rows of it, so it does not count when a pipeline's stages are balanced.
    TN_LOOKED_UP = 1 << 2,
    // It starts from a uniform distribution with the given mean and deviation, not a normal one. Since ABI 1.1.
    TN_UNIFORM = 1 << 3,
    // It is saved and exported, also with an adapter, but never trained, as batch norm's running statistics. `forward`
    // may change it with move_toward, unless it is recomputing. After each step, all data replicas take the first
    // one's values. Since ABI 1.1.
    TN_BUFFER = 1 << 4,
    // Of a buffer: it is int64 on disk. In a run it is fp32 like the rest, and so counts up to 2^24. Since ABI 1.1.
    TN_COUNTER = 1 << 5,
    // Of a head, but not of its labels: in training it starts anew only if the folder lacks it. Since ABI 1.1.
    TN_OPTIONAL = 1 << 6,
    // `frozen_dtype: nf4` leaves it alone, as bitsandbytes does a router. Since ABI 1.1.
    TN_UNQUANTIZED = 1 << 7
};

// How tensor parallelism may cut a parameter; all zero leaves it whole on each rank. Cutting a weight's outputs makes
// its product a column product, and cutting its inputs a row product. A table is cut by its rows. Ops keep activations
// cut where they can, and gather them where they cannot, so a cut changes speed and never the result.
typedef struct tn_cut {
    int64_t axis;
    int64_t parts;    // that the axis has, such as heads. Each rank gets whole ones
    int64_t sections; // that lie side by side on it and each have that many parts, as q, k and v may; 0 means 1
} tn_cut;

typedef struct tn_parameter_spec {
    uint64_t size;
    int64_t shape[TN_MAX_RANK]; // as on disk; ends at the first 0
    double mean, deviation;     // of the normal distribution that it starts from when no file gives it
    uint64_t flags;
    const char *alias; // optional: another name that it has on disk, being tied. It must last as long as the instance
    tn_cut cut;
} tn_parameter_spec;

typedef struct tn_model_builder {
    uint64_t size;
    // Appends a layer. after_layer hooks see its name.
    tn_status (*layer)(tn_instance *self, const char *format, ...) TN_PRINTF(2, 3);
    // Declares a parameter of the newest layer, by its name on disk. The handle lasts as long as the instance, and has
    // values once `build` has returned.
    tn_tensor *(*parameter)(tn_instance *self, const tn_parameter_spec *spec, const char *format, ...)TN_PRINTF(3, 4);
    // Ties weights: the newest layer uses this parameter of an earlier one too. Returns it.
    tn_tensor *(*share)(tn_instance *self, tn_tensor *parameter);
    // The value of one of passive_keys, as text. NULL if it is absent, null, a list or a mapping.
    const char *(*config)(tn_instance *self, const char *key);
    // Gives a key of the exported config.json a value, as JSON text, unless the model's source has that key.
    tn_status (*default_config)(tn_instance *self, const char *key, const char *json);
    // The same, whatever the source says.
    tn_status (*set_config)(tn_instance *self, const char *key, const char *json);
    // For a classifier: how many labels it has, or 0 on failure. The host works that out from the data and from the
    // keys num_labels, id2label and label2id, which it also exports. Without `tasks`, list those as passive_keys.
    int64_t (*labels)(tn_instance *self);
    int64_t pretrained; // 1 if the weights will come from a folder
    const char *task;   // since ABI 1.1: the one of the table's `tasks` that the run has, or NULL if it lists none
    // Since ABI 1.1: TN_COUPLES_ROWS, for a model that does so only under some configs.
    tn_status (*couple_rows)(tn_instance *self);
} tn_model_builder;

// clang-format off
#define TN_MODEL_TABLE {sizeof(tn_model_table), "model/1"}
// clang-format on

typedef struct tn_model_table {
    tn_table table;
    // Once: declares layers and parameters. `data` covers the training and the evaluation data.
    tn_status (*build)(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data);
    // Runs one layer on the output `x` of the one before, NULL for the first. The last returns the logits. It may be
    // called again for the same input, so it must keep no state.
    tn_tensor *(*forward)(tn_instance *self, int64_t layer, tn_batch *inputs, tn_tensor *x);
    // Optional, each a list of globs with '|' between them.
    // Config keys that change no mathematics: a run file may set them, and they are kept. One that is written as
    // "key:type" is checked at the start. The types are flag, integer, integers (one or a list), number, text, texts,
    // mapping, names (id2label's) and ids (label2id's). A null is dropped, unless '?' follows the type.
    // "key:type=JSON" is for a key that would change the mathematics: any other value than that one is refused.
    const char *passive_keys;
    const char *ignored_tensors; // tensors of a weight file that are not parameters
    // Optional: a start of parameter names that a weight file may leave off, such as "transformer.".
    const char *optional_prefix;
    // Optional: more model types that it serves, as "a|b", unless a plugin has that name. An option called model_type
    // tells it which one it has.
    const char *model_types;
    // Optional, since ABI 1.1: how transformers renames modules as it loads them, which gives the names that an adapter
    // has. It is a list of replacements, "old=new|old=new", that are made in this order.
    const char *renamed_modules;
    // Optional, since ABI 1.1. Once, after `build`, in an export to GGUF: says how llama.cpp knows the model.
    tn_status (*describe_gguf)(tn_instance *self, const tn_gguf_builder *builder);
    // Optional, since ABI 1.1: its tasks, each with its class in transformers, as
    // "causal-lm=GPT2LMHeadModel|sequence-classification=GPT2ForSequenceClassification". The first is the default. With
    // model_types a task has a class for each type, with commas between them: the plugin's own, and then those in their
    // order. The host chooses the task, refuses a folder with another head, and writes the export's `architectures`.
    const char *tasks;
} tn_model_table;

// Another model beside the one that is trained, such as a teacher. It is whole on each rank that opens it.
typedef struct tn_frozen_model tn_frozen_model;

// What a model is to go on from: token ids or, if those are NULL, a text. Since ABI 1.1, like the next two.
typedef struct tn_prompt {
    uint64_t size; // the first one's is also the stride of an array of them
    const int32_t *ids;
    int64_t count;
    const char *text;
    // 1: the completion is an assistant's turn, and stops where that ends. A text is then a user's turn, and ids are a
    // chat that is already laid out.
    int64_t chat;
    tn_random random; // the completion's draws come from this alone
} tn_prompt;

// How tokens are chosen, in the terms of generation_config.json. A member that is 0 has the value of the model's
// folder, and one that is TN_OFF has no effect.
enum { TN_OFF = -1 };
typedef struct tn_sampling {
    uint64_t size;
    int64_t max_new_tokens, min_new_tokens;
    double temperature; // a positive one draws tokens, and TN_OFF takes the likeliest, whatever do_sample says
    int64_t top_k;
    double top_p, min_p, repetition_penalty;
    int64_t batch_size; // the most prompts that are under way at once, or 0 for 64. It changes speed and memory only
} tn_sampling;

typedef struct tn_completion {
    uint64_t size;
    const int32_t *ids; // what follows the prompt, with the stop token if there is one
    int64_t count;
    int64_t stopped;  // 1 if it ended with a stop token, and 0 if at max_new_tokens
    const char *text; // without the stop token
    int64_t bytes;    // of the text, which may hold U+0000
} tn_completion;

typedef struct tn_model_services {
    uint64_t size;
    // From a transformers folder, on the run's device and in its type. It lasts until `close`, or else as long as
    // the instance.
    tn_frozen_model *(*open)(tn_instance *self, const char *folder);
    // Its logits, with no dropout, hook or gradient. In a criterion they are like loss->outputs: made only as an op
    // needs them, and perhaps sharded.
    tn_tensor *(*predict)(tn_instance *self, tn_frozen_model *model, const tn_batch *inputs);

    // The rest are since ABI 1.1.

    // The run's own model, as it is at each use. A tensor group's ranks must use it alike, and a pipeline's cannot.
    tn_frozen_model *(*trained)(tn_instance *self);
    // In `create`: the run's model as it was when training started, for use under the same rules. A new adapter is
    // turned off in it. Any other weight that learns is copied, and the copy is saved in checkpoints as this
    // instance's.
    tn_frozen_model *(*reference)(tn_instance *self);
    // Frees one that `open` gave.
    void (*close)(tn_instance *self, tn_frozen_model *model);
    // A completion for each of `count` prompts, by the run's tokenizer, with no dropout, step hook or gradient. Each
    // data replica works alone, and may have no prompts. `sampling` may be NULL.
    const tn_completion *const *(*generate)(tn_instance *self, tn_frozen_model *model, const tn_prompt *prompts,
                                            int64_t count, const tn_sampling *sampling);
} tn_model_services;

static inline const tn_model_services *tn_get_models(tn_instance *self) {
    return (const tn_model_services *)self->host->service(self, "models/1");
}

// The common case: "<layer>.<name>.weight" and "<layer>.<name>.bias".
typedef struct tn_weight_and_bias {
    tn_tensor *weight, *bias;
} tn_weight_and_bias;

static inline tn_tensor *tn_declare_vector(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                           const char *name, const char *kind, int64_t length, double value) {
    const tn_parameter_spec spec = {sizeof spec, {length}, value, 0, TN_NO_DECAY, NULL, {0, 0, 0}};
    return builder->parameter(self, &spec, "%s.%s.%s", layer, name, kind);
}

// The bias starts at zero, and is cut as the weight's outputs are.
static inline tn_weight_and_bias tn_declare_linear(tn_instance *self, const tn_model_builder *builder,
                                                   const char *layer, const char *name, const tn_parameter_spec *weight,
                                                   int32_t layout, int64_t biased) {
    const int outputs = layout == TN_OUT_IN ? 0 : 1;
    const tn_cut cut = {0, weight->cut.axis == outputs ? weight->cut.parts : 0, weight->cut.sections};
    const tn_parameter_spec bias = {sizeof bias, {weight->shape[outputs]}, 0, 0, TN_NO_DECAY, NULL, cut};
    tn_weight_and_bias linear;
    linear.weight = builder->parameter(self, weight, "%s.%s.weight", layer, name);
    linear.bias = biased ? builder->parameter(self, &bias, "%s.%s.bias", layer, name) : NULL;
    return linear;
}

// Runs such a linear layer, if its layout is TN_OUT_IN.
static inline tn_tensor *tn_project(tn_instance *self, tn_tensor *x, tn_weight_and_bias linear) {
    return tn_get_ops(self)->linear(self, x, linear.weight, linear.bias, TN_OUT_IN);
}

static inline tn_weight_and_bias tn_declare_layer_norm(tn_instance *self, const tn_model_builder *builder,
                                                       const char *layer, const char *name, int64_t width) {
    tn_weight_and_bias norm;
    norm.weight = tn_declare_vector(self, builder, layer, name, "weight", width, 1);
    norm.bias = tn_declare_vector(self, builder, layer, name, "bias", width, 0);
    return norm;
}

// With PyTorch's names and defaults. Since ABI 1.1.
static inline tn_batch_norm tn_declare_batch_norm(tn_instance *self, const tn_model_builder *builder, const char *layer,
                                                  const char *name, int64_t channels) {
    const tn_parameter_spec zeros = {sizeof zeros, {channels}, 0, 0, TN_BUFFER, NULL, {0, 0, 0}},
                            ones = {sizeof ones, {channels}, 1, 0, TN_BUFFER, NULL, {0, 0, 0}},
                            count = {sizeof count, {0}, 0, 0, TN_BUFFER | TN_COUNTER, NULL, {0, 0, 0}};
    const tn_weight_and_bias affine = tn_declare_layer_norm(self, builder, layer, name, channels);
    tn_batch_norm norm = {sizeof norm, affine.weight, affine.bias, NULL, NULL, NULL, 0.1, 1e-5};
    norm.running_mean = builder->parameter(self, &zeros, "%s.%s.running_mean", layer, name);
    norm.running_var = builder->parameter(self, &ones, "%s.%s.running_var", layer, name);
    norm.num_batches_tracked = builder->parameter(self, &count, "%s.%s.num_batches_tracked", layer, name);
    return norm;
}

// Gives a language model's *size its default, which from scratch is the data's, and checks that the data fits.
static inline tn_status tn_size_vocabulary(tn_instance *self, const tn_model_builder *builder, const tn_data_info *data,
                                           int64_t original, int64_t *size) {
    const int64_t of_data = data->vocabulary > data->largest_id ? data->vocabulary : data->largest_id + 1;
    if (!*size) *size = builder->pretrained || !of_data ? original : of_data;
    if (data->largest_id >= *size)
        return self->host->fail(self, TN_BAD_INPUT, "token id %lld (%s) is outside the vocabulary of %lld",
                                (long long)data->largest_id, data->largest_id_place, (long long)*size);
    if (*size >= original) return TN_OK;
    // transformers' defaults for these are ids of the original vocabulary.
    builder->default_config(self, "bos_token_id", "null");
    return builder->default_config(self, "eos_token_id", "null");
}

static inline int tn_name_ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

// transformers' names for activations, as an option's choices, and the function that each stands for.
#define TN_ACTIVATION_NAMES "gelu|gelu_new|gelu_fast|gelu_pytorch_tanh|relu|silu|swish"
static inline int32_t tn_activation_named(const char *name) {
    if (strcmp(name, "gelu") == 0) return TN_GELU;
    if (strncmp(name, "gelu_", strlen("gelu_")) == 0) return TN_GELU_TANH;
    return strcmp(name, "relu") == 0 ? TN_RELU : TN_SILU;
}

#endif
