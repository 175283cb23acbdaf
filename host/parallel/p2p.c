#include "host/parallel/p2p.h"

static tn_group *devices_of(const tn_relay *relay) { return relay->engine->groups[TN_PIPELINE_GROUP]; }

tn_status tn_relay_await(tn_relay *relay, tn_parcel *parcel) {
    TN_TRY(tn_group_wait(relay->hosts, &parcel->of_waybill));
    return tn_group_wait(devices_of(relay), &parcel->of_values);
}

tn_status tn_relay_send(tn_relay *relay, tn_tensor *tensor, const bool *learns, int32_t stage) {
    tn_parcel *parcel = &relay->sent[relay->sent_count++ % TN_OPEN_SENDS];
    TN_TRY(tn_relay_await(relay, parcel));
    parcel->waybill = (tn_waybill){*tensor, learns && *learns};
    if (relay->hosts) tn_hold(&parcel->tensor, tn_view(relay->engine, tensor));
    // NCCL may block the host until the peer has made its call, for which that needs the waybill. MPI would not move it
    // then.
    tn_transfer *transfer = relay->engine->device->remote ? NULL : &parcel->of_waybill;
    if (relay->hosts && learns)
        TN_TRY(tn_send(relay->hosts, &parcel->waybill, sizeof parcel->waybill, TN_U8, stage, transfer));
    return tn_send(devices_of(relay), tn_data(tensor), tensor->count, tensor->dtype, stage, &parcel->of_values);
}

tn_status tn_relay_expect(tn_relay *relay, tn_parcel *parcel, const tn_tensor *like, int32_t stage) {
    if (like)
        parcel->waybill = (tn_waybill){*like, false};
    else if (relay->hosts)
        TN_TRY(tn_receive(relay->hosts, &parcel->waybill, sizeof parcel->waybill, TN_U8, stage, NULL));
    else
        parcel->waybill = relay->sent[(relay->sent_count - 1) % TN_OPEN_SENDS].waybill;
    like = &parcel->waybill.like;
    if (!tn_hold(&parcel->tensor, tn_device_tensor(relay->engine, like->dtype, like->rank, like->shape)))
        return tn_failure(relay->engine->error);
    return tn_receive(devices_of(relay), tn_data(parcel->tensor), like->count, like->dtype, stage, &parcel->of_values);
}

tn_status tn_relay_close(tn_relay *relay) {
    for (tn_parcel *parcel = relay->sent; parcel < relay->sent + TN_OPEN_SENDS; parcel++) {
        if (relay->engine->error->status == TN_OK) tn_relay_await(relay, parcel);
        tn_hold(&parcel->tensor, NULL);
    }
    return relay->engine->error->status;
}
