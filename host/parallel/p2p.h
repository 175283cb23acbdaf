// Point-to-point: tensors on their way between a pipeline's stages. A header with the shape goes ahead of its values,
// over the hosts, so that the receiver knows it without waiting for a device. If the model keeps a total over its
// layers, that or its gradient follows the values.
#pragma once

#include "host/engine/tensor.h"

typedef struct tn_p2p_header {
    tn_tensor like, total; // the second has no elements if there is none
    int64_t learns;        // the sender wants its gradient back
} tn_p2p_header;

typedef struct tn_p2p_transfer {
    tn_tensor *tensor, *total; // held
    tn_p2p_header header;
    tn_transfer of_header, of_values, of_total;
} tn_p2p_transfer;

enum { TN_OPEN_SENDS = 2 };

typedef struct tn_p2p {
    tn_engine *engine;
    tn_group *hosts; // NULL in a dry run
    tn_p2p_transfer sent[TN_OPEN_SENDS];
    int64_t sent_count;
} tn_p2p;

// `learns` is NULL for tensors whose shapes the receiver knows, and then `known` is not. `total` may be NULL.
tn_status tn_p2p_send(tn_p2p *p2p, tn_tensor *tensor, tn_tensor *total, const bool *learns, int32_t stage);
tn_status tn_p2p_receive(tn_p2p *p2p, tn_p2p_transfer *message, const tn_p2p_header *known, int32_t stage);
static inline tn_p2p_header tn_p2p_header_of(const tn_tensor *tensor, const tn_tensor *total, bool learns) {
    return (tn_p2p_header){*tensor, total ? *total : (tn_tensor){0}, learns};
}
// Lets go of its tensors.
void tn_p2p_release(tn_p2p_transfer *message);
// Before the message's tensor is used.
tn_status tn_p2p_wait(tn_p2p *p2p, tn_p2p_transfer *message);
// Finishes the sends or, after a failure, only lets go of them.
tn_status tn_p2p_close(tn_p2p *p2p);
