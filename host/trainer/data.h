// The run's datasets, and the samples of each that training and evaluation use.
#pragma once

#include "host/trainer/state.h"

// Fills trainer->train, ->eval and ->data. A run that only evaluates opens the training data only if it depends on it.
tn_status tn_data_open(tn_trainer *trainer, bool training);
