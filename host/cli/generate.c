#include <float.h>

#include "host/cli/commands.h"
#include "host/config/node.h"
#include "host/trainer/extras.h"

// As tn_sampling has it: 0 if the flag is not given, and TN_OFF if it is 0. After a failure it is 0.
static double number_of(const tn_invocation *call, tn_flag flag, double least, double most, tn_error *error) {
    const char *text = tn_flag_value(call, flag);
    double value;
    if (!text) return 0;
    if (tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = text}, &value) && value >= least && value <= most)
        return value == 0 ? TN_OFF : value;
    tn_report(error, TN_BAD_INPUT, "%s must be a number from %.15g to %.15g, not \"%s\"", tn_flag_at(flag)->name, least,
              most, text);
    return 0;
}

static int64_t count_of(const tn_invocation *call, tn_flag flag, double least, double most, tn_error *error) {
    const double value = number_of(call, flag, least, most, error);
    return value > 0 && value < 1 ? TN_OFF : (int64_t)value;
}

static tn_status generate(tn_trainer *trainer, const tn_invocation *call, void *questions, tn_error *error) {
    TN_TRY(tn_set_text(trainer, "model.path", call->operand, error));
    TN_TRY(tn_apply_flags(trainer, call, error));
    return tn_trainer_generate(trainer, questions);
}

tn_status tn_command_generate(const tn_invocation *call, tn_error *error) {
    tn_questions questions = {tn_flag_value(call, TN_FLAG_PROMPT), tn_flag_value(call, TN_FLAG_PROMPTS),
                              .chat = tn_flag_value(call, TN_FLAG_CHAT)};
    tn_sampling *sampling = &questions.sampling;
    if (!questions.prompt == !questions.path)
        return tn_refuse(error, "generate needs --prompt TEXT or --prompts FILE%s", questions.path ? ", not both" : "");
    sampling->max_new_tokens = count_of(call, TN_FLAG_MAX_TOKENS, 0, 1e7, error);
    sampling->temperature = number_of(call, TN_FLAG_TEMPERATURE, 0, 100, error);
    sampling->top_k = count_of(call, TN_FLAG_TOP_K, 0, 1e9, error);
    sampling->top_p = number_of(call, TN_FLAG_TOP_P, 0, 1, error);
    sampling->repetition_penalty = number_of(call, TN_FLAG_REPETITION_PENALTY, 0.01, 100, error);
    sampling->batch_size = count_of(call, TN_FLAG_BATCH_SIZE, 1, 1e6, error);
    if (sampling->top_p == TN_OFF) sampling->top_p = DBL_MIN; // which leaves the likeliest token
    return error->status ?: tn_with_trainer(generate, call, &questions, error);
}
