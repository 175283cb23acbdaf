// Tensors on their way between a pipeline's stages. A shape goes ahead of its values, over the hosts, so that the
// receiver knows it without waiting for a device.
#pragma once

#include "host/engine/tensor.h"

typedef struct tn_waybill {
    tn_tensor like;
    int64_t learns; // the sender wants its gradient back
} tn_waybill;

typedef struct tn_parcel {
    tn_tensor *tensor; // held
    tn_waybill waybill;
    tn_transfer of_waybill, of_values;
} tn_parcel;

enum { TN_OPEN_SENDS = 2 };

typedef struct tn_relay {
    tn_engine *engine;
    tn_group *hosts; // NULL if this process pretends to be all stages
    tn_parcel sent[TN_OPEN_SENDS];
    int64_t sent_count;
} tn_relay;

// `learns` is NULL for a tensor whose shape the receiver knows, and then `like` is not.
tn_status tn_relay_send(tn_relay *relay, tn_tensor *tensor, const bool *learns, int32_t stage);
tn_status tn_relay_expect(tn_relay *relay, tn_parcel *parcel, const tn_tensor *like, int32_t stage);
// Before the parcel's tensor is used.
tn_status tn_relay_await(tn_relay *relay, tn_parcel *parcel);
// Finishes the sends or, after a failure, only lets go of them.
tn_status tn_relay_close(tn_relay *relay);
