// Point-to-point: tensors on their way between a pipeline's stages. A header with the shape goes ahead of its values,
// over the hosts, so that the receiver knows it without waiting for a device.
#pragma once

#include "host/engine/tensor.h"

typedef struct tn_p2p_header {
    tn_tensor like;
    int64_t learns; // the sender wants its gradient back
} tn_p2p_header;

typedef struct tn_p2p_transfer {
    tn_tensor *tensor; // held
    tn_p2p_header header;
    tn_transfer of_header, of_values;
} tn_p2p_transfer;

enum { TN_OPEN_SENDS = 2 };

typedef struct tn_p2p {
    tn_engine *engine;
    tn_group *hosts; // NULL in a dry run
    tn_p2p_transfer sent[TN_OPEN_SENDS];
    int64_t sent_count;
} tn_p2p;

// `learns` is NULL for a tensor whose shape the receiver knows, and then `like` is not.
tn_status tn_p2p_send(tn_p2p *p2p, tn_tensor *tensor, const bool *learns, int32_t stage);
tn_status tn_p2p_receive(tn_p2p *p2p, tn_p2p_transfer *message, const tn_tensor *like, int32_t stage);
// Before the message's tensor is used.
tn_status tn_p2p_wait(tn_p2p *p2p, tn_p2p_transfer *message);
// Finishes the sends or, after a failure, only lets go of them.
tn_status tn_p2p_close(tn_p2p *p2p);
