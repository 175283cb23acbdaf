// Has the real cuDNN compile both passes of attention, for a card that is only described to it.
//   cudnn-graphs JSON DTYPE CAPABILITY SAMPLES LENGTH HEADS KV_HEADS HEAD_SIZE CAUSAL
// q, k and v are columns of one matrix, as in a model.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/cudnn_module.h"

int main(int count, char **words) {
    enum { CAPABILITY, SAMPLES, LENGTH, HEADS, KV_HEADS, HEAD_SIZE, CAUSAL, NUMBERS };
    int64_t given[NUMBERS];
    if (count != 3 + NUMBERS) return TN_BAD_INPUT;
    for (int i = 0; i < NUMBERS; i++) given[i] = strtoll(words[3 + i], NULL, 10);
    const tn_dtype dtype = strcmp(words[2], "bf16") == 0 ? TN_BF16 : TN_F16;
    const tn_matrix out = {given, dtype, given[HEADS] * given[HEAD_SIZE]}; // nothing is read
    const tn_matrix part = {given, dtype, out.stride + 2 * given[KV_HEADS] * given[HEAD_SIZE]};
    const tn_attention_args forward = {.out = out,
                                       .q = part,
                                       .k = part,
                                       .v = part,
                                       .samples = given[SAMPLES],
                                       .length = given[LENGTH],
                                       .heads = given[HEADS],
                                       .kv_heads = given[KV_HEADS],
                                       .head_size = given[HEAD_SIZE],
                                       .causal = given[CAUSAL],
                                       .scale = 0.125F};
    const tn_attention_backward_args passes[] = {{.forward = forward}, {part, part, part, out, forward}};
    tn_error error = {0};
    tn_cudnn *cudnn = tn_cudnn_module.open(NULL, (int)given[CAPABILITY], words[1], &error);
    for (int i = 0; cudnn && i < 2; i++) {
        int64_t bytes;
        if (tn_cudnn_module.plan(cudnn, &passes[i], &bytes, &error) == TN_OK)
            printf("%s: a workspace of %" PRId64 " bytes\n", i ? "backward" : "forward", bytes);
    }
    tn_cudnn_module.close(cudnn);
    if (error.status != TN_OK) fprintf(stderr, "error: %s\n", error.message);
    return error.status;
}
