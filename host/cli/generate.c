#include <float.h>

#include "host/base/files.h"
#include "host/cli/commands.h"
#include "host/config/node.h"
#include "host/formats/adapter_folder.h"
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

// A folder that is no model itself is taken for an output_dir, and gives the weights that `export` would write.
static tn_status find_model(tn_arena *arena, const char *name, tn_export_source *source) {
    const char *path = tn_path_absolute(arena, NULL, name);
    *source = (tn_export_source){.folder = name};
    if (!path || !tn_path_is_folder(path) || tn_path_is_listed(tn_path_join(arena, path, "config.json")) ||
        tn_folder_is_adapter(path))
        return arena->error->status;
    return tn_export_source_open(arena, path, source);
}

static tn_status generate(tn_trainer *trainer, const tn_invocation *call, void *questions, tn_error *error) {
    tn_arena *arena;
    tn_export_source source;
    tn_trainer_tree(trainer, &arena); // the source must last as long as the model
    TN_TRY(find_model(arena, call->operand, &source));
    TN_TRY(tn_set_text(trainer, "model.path", source.folder, error));
    TN_TRY(tn_apply_flags(trainer, call, error));
    return tn_trainer_generate(trainer, source.stand_in, questions);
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
