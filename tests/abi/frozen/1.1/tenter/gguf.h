// How a model is spelt in a GGUF file, which llama.cpp runs. A model plugin's `describe_gguf` slot names llama.cpp's
// architecture, gives its keys, and says what each tensor is called there. The host adds the tokenizer, converts the
// values and writes the file. Since ABI 1.1.
//
// llama.cpp has its own code for each architecture, and passes over keys that this code does not read. So the slot must
// refuse, with TN_BAD_INPUT, any setting with which that code would compute something else than `forward` does.
#ifndef TENTER_GGUF_H
#define TENTER_GGUF_H

#include "plugin.h"

enum {
    // A matrix that is [in,out] on disk. llama.cpp wants [out,in]. A vector that the rule matches stays as it is.
    TN_GGUF_TRANSPOSED = 1 << 0,
    // Whatever type was asked for, as a router or a table of positions must be. Vectors always are.
    TN_GGUF_FP32 = 1 << 1,
    // The tensors that get the same name, such as a layer's experts, are stacked on a new first axis, in the order in
    // which they were declared.
    TN_GGUF_STACKED = 1 << 2
};

// Names some tensors. A '*' in `from` matches one dot-free part of a name on disk, and the stars in `to` take those
// parts in order: "model.layers.*.mlp.up_proj.*" and "blk.*.ffn_up.*" serve every block's weight and bias.
typedef struct tn_gguf_rule {
    uint64_t size;
    const char *from, *to;
    uint64_t flags;
    double shift; // added to each value, such as 1 for a norm that multiplies by 1 + weight
    // Optional: row i of the result is the tensor's row rows[i], after any transposition. The rules that follow such a
    // rule are tried too, so that a fused q, k and v can become three tensors.
    const int64_t *rows;
    int64_t row_count;
} tn_gguf_rule;

// Each function copies what it is given. After one has failed the others do nothing, and the slot fails.
typedef struct tn_gguf_builder {
    uint64_t size;
    // First, and once. It is put before each key: "block_count" becomes "llama.block_count".
    tn_status (*architecture)(tn_instance *self, const char *name);
    tn_status (*integer)(tn_instance *self, const char *key, int64_t value); // stored in 32 bits, without a sign
    tn_status (*number)(tn_instance *self, const char *key, double value);   // stored in fp32
    tn_status (*flag)(tn_instance *self, const char *key, int64_t value);
    tn_status (*text)(tn_instance *self, const char *key, const char *value);
    // The first rule that matches a tensor counts. A rule may match nothing, but every tensor needs one, and one must
    // become token_embd.weight. Give a head its rule even if it is tied, since merging an adapter may untie it.
    tn_status (*rule)(tn_instance *self, const tn_gguf_rule *rule);
    // Adds a small tensor that is not a parameter, such as rope_freqs.weight. It is stored in fp32.
    tn_status (*constant)(tn_instance *self, const char *name, tn_tensor *values);
} tn_gguf_builder;

// The common case: a rule that changes nothing but the name and what `flags` say.
static inline tn_status tn_gguf_rename(tn_instance *self, const tn_gguf_builder *builder, const char *from,
                                       const char *to, uint64_t flags) {
    const tn_gguf_rule rule = {sizeof rule, from, to, flags, 0, NULL, 0};
    return builder->rule(self, &rule);
}

#endif
