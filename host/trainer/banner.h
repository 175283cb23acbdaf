// What a run says of itself, on stderr.
#pragma once

#include "host/trainer/state.h"

typedef struct tn_layout_text {
    char text[256];
} tn_layout_text;
tn_layout_text tn_describe_layout(const tn_trainer *trainer);

void tn_print_banner(const tn_trainer *trainer);
void tn_print_summary(const tn_trainer *trainer, int64_t steps, double seconds);
