// What plugins and signals ask of the run. A request is made on one rank, and holds for all from the next vote on, so
// that all ranks stop, evaluate and save at the same step.
#pragma once

#include "host/parallel/world.h"

typedef struct tn_request_set {
    int64_t stopped_by; // the number of the instance that asked to stop, or 0
    bool evaluate, save;
} tn_request_set;

typedef struct tn_requests {
    tn_request_set own, agreed; // this rank's since the last vote, and the job's
    atomic_int interruption;    // a signal's number; 0 for none
    int interrupted_by;         // that of any rank, at the last vote
} tn_requests;

// All ranks call it. *flag, if given, is set if it is on any.
tn_status tn_requests_vote(tn_requests *requests, tn_world *world, bool *flag);
