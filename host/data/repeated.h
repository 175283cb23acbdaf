// A dataset whose samples are all the same, for a dry run that is to open no data of its own.
#pragma once

#include "host/data/samples.h"

// `sample` is a batch of one, which must outlast the instance. Sets only samples->dataset.
tn_status tn_repeated_open(tn_instances *instances, const tn_choice *choice, tn_batch *sample, tn_samples *samples);
