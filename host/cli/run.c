// train, eval, predict and plan, and what the commands that need a trainer share.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "host/base/console.h"
#include "host/base/words.h"
#include "host/cli/commands.h"
#include "host/cli/crashes.h"
#include "host/cli/signals.h"
#include "host/trainer/extras.h"

tn_status tn_read_dtype(const char *name, tn_dtype *dtype, tn_error *error) {
    *dtype = tn_word_in(name, "fp32|f32|float32")   ? TN_F32
             : tn_word_in(name, "bf16|bfloat16")    ? TN_BF16
             : tn_word_in(name, "fp16|f16|float16") ? TN_F16
                                                    : 0;
    return *dtype ? TN_OK : tn_refuse(error, "--dtype must be fp32, bf16 or fp16, not \"%s\"", name);
}

// In YAML's single quotes, only a quote needs escaping.
tn_status tn_set_text(tn_trainer *trainer, const char *key, const char *text, tn_error *error) {
    char *assignment = tn_allocate(error, (int64_t)(strlen(key) + 2 * strlen(text) + sizeof "=''"), 1);
    if (!assignment) return TN_FAILED;
    char *end = stpcpy(stpcpy(assignment, key), "='");
    for (; *text; text++)
        if ((*end++ = *text) == '\'') *end++ = '\'';
    *end = '\'';
    const tn_status status = tn_trainer_set(trainer, assignment);
    free(assignment);
    return status;
}

static tn_status apply(tn_trainer *trainer, tn_argument argument, tn_error *error) {
    tn_dtype dtype;
    switch (argument.flag) {
    case TN_FLAG_PLUGIN_DIR: return tn_trainer_add_plugin_dir(trainer, argument.value);
    case TN_FLAG_SET: return tn_trainer_set(trainer, argument.value);
    case TN_FLAG_HOOK: return tn_trainer_add_hook(trainer, argument.value);
    case TN_FLAG_NO_HOOK: return tn_trainer_remove_hook(trainer, argument.value);
    case TN_FLAG_DEVICE: return tn_set_text(trainer, "device", argument.value, error);
    case TN_FLAG_SEED: return tn_set_text(trainer, "seed", argument.value, error);
    case TN_FLAG_DTYPE:
        TN_TRY(tn_read_dtype(argument.value, &dtype, error));
        return tn_trainer_set(trainer, dtype == TN_BF16  ? "mixed_precision={bf16: true}"
                                       : dtype == TN_F16 ? "mixed_precision={fp16: true}"
                                                         : "mixed_precision={}");
    default: return TN_OK;
    }
}

tn_status tn_apply_flags(tn_trainer *trainer, const tn_invocation *call, tn_error *error) {
    for (int i = 0; i < call->count; i++) TN_TRY(apply(trainer, call->arguments[i], error));
    return TN_OK;
}

tn_status tn_with_trainer(tn_status (*use)(tn_trainer *, const tn_invocation *, void *, tn_error *),
                          const tn_invocation *call, void *context, tn_error *error) {
    tn_trainer *trainer = tn_trainer_new();
    if (!trainer) return tn_fail(error, "out of memory");
    tn_crashes_attribute(trainer);
    const tn_status status = use(trainer, call, context, error);
    if (status != TN_OK && status < TN_INTERRUPTED) tn_report(error, status, "%s", tn_trainer_error(trainer));
    error->shared = tn_trainer_failure_is_shared(trainer);
    tn_trainer_stop(trainer);
    tn_crashes_attribute(NULL);
    tn_trainer_free(trainer);
    return status;
}

static tn_status configure(tn_trainer *trainer, const tn_invocation *call, tn_error *error) {
    TN_TRY(tn_trainer_read(trainer, call->operand));
    return tn_apply_flags(trainer, call, error);
}

static tn_status train(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    (void)context;
    const uint32_t flags = (tn_flag_value(call, TN_FLAG_OVERWRITE) ? TN_OVERWRITE : 0) |
                           (tn_flag_value(call, TN_FLAG_RESUME) ? TN_RESUME : 0);
    tn_signals_interrupt(trainer);
    tn_status status = configure(trainer, call, error);
    if (status == TN_OK) status = tn_trainer_train(trainer, flags);
    tn_signals_interrupt(NULL);
    return status;
}

static tn_status evaluate(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    (void)context;
    const char *line;
    TN_TRY(configure(trainer, call, error));
    TN_TRY(tn_trainer_evaluate(trainer, &line));
    if (tn_launch_here().rank == 0) puts(line);
    return TN_OK;
}

static tn_status predict(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    (void)context;
    TN_TRY(configure(trainer, call, error));
    return tn_trainer_predict(trainer, tn_launch_here().rank == 0 ? stdout : NULL);
}

static tn_status plan(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    (void)context;
    const char *text = tn_flag_value(call, TN_FLAG_RANKS);
    int64_t ranks = 0, memory = 0;
    if (text && (!tn_node_integer(&(tn_node){TN_NODE_SCALAR, .text = text}, &ranks) || ranks < 1 || ranks > INT32_MAX))
        return tn_refuse(error, "--ranks must be a whole number of 1 or more, not \"%s\"", text);
    TN_TRY(tn_flag_bytes(call, TN_FLAG_MEMORY, NULL, &memory, error));
    if (memory && !ranks) return tn_refuse(error, "--memory needs --ranks, the number of ranks that each have so much");
    TN_TRY(configure(trainer, call, error));
    return memory ? tn_trainer_advise(trainer, (int32_t)ranks, memory) : tn_trainer_plan(trainer, (int32_t)ranks);
}

tn_status tn_command_train(const tn_invocation *call, tn_error *error) {
    return tn_with_trainer(train, call, NULL, error);
}
tn_status tn_command_eval(const tn_invocation *call, tn_error *error) {
    return tn_with_trainer(evaluate, call, NULL, error);
}
tn_status tn_command_predict(const tn_invocation *call, tn_error *error) {
    return tn_with_trainer(predict, call, NULL, error);
}
tn_status tn_command_plan(const tn_invocation *call, tn_error *error) {
    return tn_with_trainer(plan, call, NULL, error);
}

// Until it is ended by the launcher, a later rank leaves the first time to say the same.
void tn_print_failure(const tn_error *error) {
    const double patience = tn_launch_patience();
    if (patience > 0 && error->shared) return;
    if (patience > 0) signal(SIGTERM, SIG_DFL);
    for (struct timespec left = {(time_t)patience, (long)(fmod(patience, 1) * 1e9)}; nanosleep(&left, &left) != 0;)
        continue;
    tn_print(stderr, "error: %s", error->message);
}
