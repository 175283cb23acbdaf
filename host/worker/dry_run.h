// A dry run calls a hook only if its plugin allows that, with TN_MAY_REHEARSE. The others take memory too, above all
// those that work on the logits, so an estimate stands in for them.
#pragma once

#include "host/worker/worker.h"

// Adds the estimate to a dry worker, if `all` has a hook that sees the logits and that the worker will not call.
tn_status tn_dry_run_estimate_hooks(tn_worker *dry, const tn_instances *all);
