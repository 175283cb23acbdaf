#include <float.h>

#include "host/cli/commands.h"
#include "host/config/node.h"
#include "host/trainer/extras.h"

// As tn_sampling has it: 0 if the flag is not given, and TN_OFF if it is 0.
static tn_status read_number(const tn_invocation *call, tn_flag flag, double most, double *value, tn_error *error) {
    const char *text = tn_flag_value(call, flag);
    if (!text) return TN_OK;
    if (!tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = text}, value) || !(*value >= 0 && *value <= most))
        return tn_refuse(error, "%s must be a number from 0 to %.15g, not \"%s\"", tn_flag_at(flag)->name, most, text);
    if (*value == 0) *value = TN_OFF;
    return TN_OK;
}

static tn_status generate(tn_trainer *trainer, const tn_invocation *call, void *how, tn_error *error) {
    TN_TRY(tn_set_text(trainer, "model.path", call->operand, error));
    TN_TRY(tn_apply_flags(trainer, call, error));
    return tn_trainer_generate(trainer, how);
}

tn_status tn_command_generate(const tn_invocation *call, tn_error *error) {
    tn_generation how = {tn_flag_value(call, TN_FLAG_PROMPT), .chat = tn_flag_value(call, TN_FLAG_CHAT)};
    tn_sampling *sampling = &how.sampling;
    double most = 0;
    if (!how.prompt) return tn_refuse(error, "generate needs --prompt TEXT");
    TN_TRY(read_number(call, TN_FLAG_MAX_TOKENS, 1e7, &most, error));
    TN_TRY(read_number(call, TN_FLAG_TEMPERATURE, 100, &sampling->temperature, error));
    TN_TRY(read_number(call, TN_FLAG_TOP_P, 1, &sampling->top_p, error));
    if (sampling->top_p == TN_OFF) sampling->top_p = DBL_MIN; // which leaves the likeliest token
    sampling->max_new_tokens = most > 0 && most < 1 ? TN_OFF : (int64_t)most;
    return tn_with_trainer(generate, call, &how, error);
}
