#include "host/step/loss_scale.h"

enum { LARGEST_EXPONENT = 24 };

bool tn_loss_scale_skips(tn_loss_scale *scale, const tn_settings *settings, bool overflowed) {
    if (!settings->fp16 || (overflowed && scale->exponent == 0)) return false;
    if (overflowed) {
        scale->clean_steps = 0;
        if (++scale->overflows >= settings->hysteresis) scale->exponent--;
    } else if (++scale->clean_steps >= settings->growth_interval) {
        *scale = (tn_loss_scale){.exponent = scale->exponent + (scale->exponent < LARGEST_EXPONENT)};
    }
    return overflowed;
}
