// Extensions: hooks that add parameters to any model, and wrap its products, its look-ups and its layers. Since
// ABI 1.1.
//
// An extension sees the model as PyTorch's submodules. The host finds them by running the model once without values,
// so a model plugin needs to do nothing to be extended.
//
// An adapter is an extension that leaves the model's own weights fixed. A run with one saves a PEFT folder in place of
// a model. The plugin is named after PEFT's `peft_type`, in lower case, and its options are adapter_config.json's keys.
// The host fills them from the folder in its option `path`, if it has one, and from the run file. It writes their final
// values to the new folder.
#ifndef TENTER_EXTEND_H
#define TENTER_EXTEND_H

#include "model.h"

enum { TN_LINEAR = 1, TN_EMBEDDING }; // a convolution is TN_LINEAR too, with a weight of four axes
enum {
    TN_OUTPUT_HEAD = 1 << 0,    // it gives the logits
    TN_NEW_HEAD = 1 << 1,       // the model's folder has no values for it, so it is of no use unless it learns
    TN_BARE_PARAMETER = 1 << 2, // its name is the weight's own, which does not end in ".weight"
    TN_NEW_ROWS = 1 << 3,       // it has a row for each token, and the tokens are not those of the model's folder
    TN_GROUPED = 1 << 4 // it is one of a grouped product, so its input has some of the tokens, and no axis of samples
};

// A weight with its bias; buffers are in none. A tied weight has a submodule for each kind of use. It lasts as long as
// the instance.
typedef struct tn_submodule {
    uint64_t size;
    const char *name;         // as transformers has it in memory: "model.layers.0.self_attn.q_proj"
    const char *name_on_disk; // the same, unless transformers renames it as it loads
    int64_t index, layer;
    int64_t kind; // the op that the model gives it to, or 0 for any other
    uint64_t flags;
    tn_tensor *weight, *bias; // the bias may be NULL

    // Of a linear or an embedding, whose inputs are its rows.
    int64_t layout, inputs, outputs;
    tn_cut input_cut, output_cut; // how tensor parallelism may cut a new parameter's first axis, if it is that long
} tn_submodule;

typedef struct tn_extender {
    uint64_t size;
    const tn_submodule *const *submodules; // in the model's order
    int64_t count;
    // Declares a parameter that is used wherever the submodule is, by its name on disk. An adapter's has no
    // "base_model.model." before it. The handle lasts as long as the instance.
    tn_tensor *(*parameter)(tn_instance *self, const tn_submodule *beside, const tn_parameter_spec *spec,
                            const char *format, ...)TN_PRINTF(4, 5);
    // For an adapter: the submodule's weight or bias learns after all, and is saved in the adapter under the given
    // name. A tied weight is copied first, and the submodule gets the copy.
    tn_status (*train)(tn_instance *self, const tn_submodule *submodule, tn_tensor *parameter, const char *format, ...)
        TN_PRINTF(4, 5);
    // For an adapter: gives a key of adapter_config.json a value, as JSON text, in place of its option's.
    tn_status (*set_config)(tn_instance *self, const char *key, const char *json);
    // The same for a list of names: each call adds one, unless it is there.
    tn_status (*list_in_config)(tn_instance *self, const char *key, const char *name);
    int64_t pretrained; // 1 if the adapter's values will come from a folder
} tn_extender;

// An op or a layer that the model is about to run.
typedef struct tn_wrapped {
    uint64_t size;
    const char *name;              // of the submodule or the layer
    const tn_submodule *submodule; // NULL for a layer
    tn_tensor *x;                  // the input, or an embedding's ids; NULL for the first layer
    tn_tensor *weight, *bias;      // NULL where there is none
    int64_t padding_row;           // of an embedding
    // Runs it on these operands, through the extensions that come later. It may be called any number of times.
    tn_tensor *(*proceed)(tn_instance *self, tn_tensor *x, tn_tensor *weight, tn_tensor *bias);
    int64_t layer;             // that it is, or is in
    const tn_windows *windows; // of a convolution; otherwise NULL
} tn_wrapped;

// clang-format off
#define TN_EXTEND_TABLE {sizeof(tn_extend_table), "extend/1"}
// clang-format on

typedef struct tn_extend_table {
    tn_table table;
    // Once, when the model is built and before it has values.
    tn_status (*declare)(tn_instance *self, const tn_extender *extender);
    // Once for each submodule that has new parameters which no file gave values, on the ranks that hold it. It may
    // work those values out from the submodule's, and set them with tn_parameter_services.move_toward.
    tn_status (*initialize)(tn_instance *self, const tn_submodule *submodule);

    // Each sets *y to the result. They are part of the model's forward pass: they run in evaluation and generation
    // too, run again when a layer is recomputed, and must keep no state. Their tensors may be sharded, as a model's.
    tn_status (*around_layer)(tn_instance *self, const tn_wrapped *call, tn_tensor **y);
    tn_status (*around_linear)(tn_instance *self, const tn_wrapped *call, tn_tensor **y);
    tn_status (*around_convolution)(tn_instance *self, const tn_wrapped *call, tn_tensor **y);
    tn_status (*around_embedding)(tn_instance *self, const tn_wrapped *call, tn_tensor **y);

    // For `host export`, for each submodule that has new parameters: replaces *weight by one with which the model alone
    // computes what it does with the extension. Without this slot, an extension cannot be exported.
    tn_status (*merge)(tn_instance *self, const tn_submodule *submodule, tn_tensor **weight);

    uint64_t adapter; // 1 if it is one
    // Optional: the keys of adapter_config.json that change no mathematics, as "a|b". A folder is refused if it turns
    // on a key that is neither one of these nor an option.
    const char *passive_keys;
} tn_extend_table;

#endif
