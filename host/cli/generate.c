#include "host/cli/commands.h"
#include "host/config/node.h"
#include "host/trainer/extras.h"

static tn_status read_number(const tn_invocation *call, tn_flag flag, const char *name, double most, double *value,
                             tn_error *error) {
    const char *text = tn_flag_value(call, flag);
    if (!text || (tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = text}, value) && *value >= 0 && *value <= most))
        return TN_OK;
    return tn_refuse(error, "%s must be a number from 0 to %.15g, not \"%s\"", name, most, text);
}

static tn_status generate(tn_trainer *trainer, const tn_invocation *call, void *how, tn_error *error) {
    TN_TRY(tn_set_text(trainer, "model.path", call->operand, error));
    TN_TRY(tn_apply_flags(trainer, call, error));
    return tn_trainer_generate(trainer, how);
}

tn_status tn_command_generate(const tn_invocation *call, tn_error *error) {
    tn_generation how = {tn_flag_value(call, TN_FLAG_PROMPT), tn_flag_value(call, TN_FLAG_CHAT), .top_p = 1};
    double most = 200;
    if (!how.prompt) return tn_refuse(error, "generate needs --prompt TEXT");
    TN_TRY(read_number(call, TN_FLAG_MAX_TOKENS, "--max-tokens", 1e7, &most, error));
    TN_TRY(read_number(call, TN_FLAG_TEMPERATURE, "--temperature", 100, &how.temperature, error));
    TN_TRY(read_number(call, TN_FLAG_TOP_P, "--top-p", 1, &how.top_p, error));
    how.max_tokens = (int64_t)most;
    return tn_with_trainer(generate, call, &how, error);
}
