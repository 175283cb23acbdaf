#include "host/parallel/p2p.h"

static tn_group *devices_of(const tn_p2p *p2p) { return p2p->engine->groups[TN_PIPELINE_GROUP]; }

tn_status tn_p2p_wait(tn_p2p *p2p, tn_p2p_transfer *message) {
    TN_TRY(tn_group_wait(p2p->hosts, &message->of_header));
    TN_TRY(tn_group_wait(devices_of(p2p), &message->of_values));
    return tn_group_wait(devices_of(p2p), &message->of_total);
}

void tn_p2p_release(tn_p2p_transfer *message) {
    tn_hold(&message->tensor, NULL);
    tn_hold(&message->total, NULL);
}

tn_status tn_p2p_send(tn_p2p *p2p, tn_tensor *tensor, tn_tensor *total, const bool *learns, int32_t stage) {
    tn_p2p_transfer *message = &p2p->sent[p2p->sent_count++ % TN_OPEN_SENDS];
    TN_TRY(tn_p2p_wait(p2p, message));
    message->header = tn_p2p_header_of(tensor, total, learns && *learns);
    if (p2p->hosts) tn_hold(&message->tensor, tn_view(p2p->engine, tensor));
    if (p2p->hosts) tn_hold(&message->total, total);
    // NCCL may block the host until the peer has made its call, for which that needs the header. MPI would not move it
    // then.
    tn_transfer *transfer = p2p->engine->device->remote ? NULL : &message->of_header;
    if (p2p->hosts && learns)
        TN_TRY(tn_send(p2p->hosts, &message->header, sizeof message->header, TN_U8, stage, transfer));
    TN_TRY(tn_send(devices_of(p2p), tn_data(tensor), tensor->count, tensor->dtype, stage, &message->of_values));
    return total ? tn_send(devices_of(p2p), tn_data(total), total->count, TN_F32, stage, &message->of_total) : TN_OK;
}

static tn_status receive(tn_p2p *p2p, tn_tensor **held, const tn_tensor *like, int32_t stage, tn_transfer *transfer) {
    if (!tn_hold(held, tn_device_tensor(p2p->engine, like->dtype, like->rank, like->shape)))
        return tn_failure(p2p->engine->error);
    return tn_receive(devices_of(p2p), tn_data(*held), like->count, like->dtype, stage, transfer);
}

tn_status tn_p2p_receive(tn_p2p *p2p, tn_p2p_transfer *message, const tn_p2p_header *known, int32_t stage) {
    if (known)
        message->header = *known;
    else if (p2p->hosts)
        TN_TRY(tn_receive(p2p->hosts, &message->header, sizeof message->header, TN_U8, stage, NULL));
    else
        message->header = p2p->sent[(p2p->sent_count - 1) % TN_OPEN_SENDS].header;
    TN_TRY(receive(p2p, &message->tensor, &message->header.like, stage, &message->of_values));
    return message->header.total.count
               ? receive(p2p, &message->total, &message->header.total, stage, &message->of_total)
               : TN_OK;
}

tn_status tn_p2p_close(tn_p2p *p2p) {
    for (tn_p2p_transfer *message = p2p->sent; message < p2p->sent + TN_OPEN_SENDS; message++) {
        if (p2p->engine->error->status == TN_OK) (void)tn_p2p_wait(p2p, message); // returned below
        tn_p2p_release(message);
    }
    return p2p->engine->error->status;
}
