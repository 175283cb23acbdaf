#include "host/parallel/requests.h"

tn_status tn_requests_vote(tn_requests *requests, tn_world *world, bool *flag) {
    enum { STOP, EVALUATE, SAVE, SIGNAL, FLAG, VOTES };
    tn_request_set *own = &requests->own, *all = &requests->agreed;
    double votes[VOTES] = {(double)own->stopped_by, own->evaluate, own->save, requests->interruption, flag && *flag};
    TN_TRY(tn_world_all_reduce(world, votes, VOTES, TN_MAX));
    if (votes[STOP] > 0) all->stopped_by = (int64_t)votes[STOP];
    all->evaluate |= votes[EVALUATE] > 0;
    all->save |= votes[SAVE] > 0;
    requests->interrupted_by = (int)votes[SIGNAL];
    if (flag) *flag = votes[FLAG] > 0;
    *own = (tn_request_set){0};
    return TN_OK;
}
