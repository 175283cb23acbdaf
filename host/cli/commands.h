// The program's commands and their flags. The tables in cli.c drive the parser, --help, the manual page and the shell's
// completion, so those cannot disagree. A command writes its results to stdout and returns its status; it never calls
// exit.
#pragma once

#include <tenter/trainer.h>

#include "host/base/error.h"

typedef enum tn_flag {
    TN_FLAG_PLUGIN_DIR,
    TN_FLAG_SET,
    TN_FLAG_HOOK,
    TN_FLAG_NO_HOOK,
    TN_FLAG_OVERWRITE,
    TN_FLAG_RESUME,
    TN_FLAG_JSON,
    TN_FLAG_DEVICE,
    TN_FLAG_CHAT,
    TN_FLAG_MESSAGES,
    TN_FLAG_DECODE,
    TN_FLAG_QUICK,
    TN_FLAG_OP,
    TN_FLAG_TABLE,
    TN_FLAG_OPTION,
    TN_FLAG_TIMEOUT,
    TN_FLAG_DTYPE,
    TN_FLAG_PROMPT,
    TN_FLAG_PROMPTS,
    TN_FLAG_BATCH_SIZE,
    TN_FLAG_MAX_TOKENS,
    TN_FLAG_TEMPERATURE,
    TN_FLAG_TOP_K,
    TN_FLAG_TOP_P,
    TN_FLAG_REPETITION_PENALTY,
    TN_FLAG_SEED,
    TN_FLAG_RANKS,
    TN_FLAG_MEMORY,
    TN_FLAG_MAX_SHARD_SIZE,
    TN_FLAGS
} tn_flag;

typedef struct tn_argument {
    tn_flag flag;
    const char *value; // "" for a flag that takes none
} tn_argument;

typedef struct tn_invocation {
    const char *operand, *second_operand;
    tn_argument *arguments; // in the order given
    int count;
} tn_invocation;

typedef struct tn_flag_spec {
    const char *name, *value, *help; // `value` is NULL if it takes none
} tn_flag_spec;

typedef struct tn_command {
    const char *name; // one word, or two
    const char *operand, *help;
    uint32_t flags;
    tn_status (*run)(const tn_invocation *call, tn_error *error);
} tn_command;
_Static_assert(TN_FLAGS < 32, "a command's flags are the bits of an int");

// In cli.c. NULL past the last.
const tn_command *tn_command_at(int index);
const tn_flag_spec *tn_flag_at(int index);

// Of a flag that takes a size, or else of `fallback`.
tn_status tn_flag_bytes(const tn_invocation *call, tn_flag flag, const char *fallback, int64_t *bytes, tn_error *error);
// The last value given, or NULL.
static inline const char *tn_flag_value(const tn_invocation *call, tn_flag flag) {
    for (int i = call->count - 1; i >= 0; i--)
        if (call->arguments[i].flag == flag) return call->arguments[i].value;
    return NULL;
}

// In run.c. Applies --plugin-dir, --set, --hook, --no-hook, --device, --seed and --dtype, in the order given.
tn_status tn_apply_flags(tn_trainer *trainer, const tn_invocation *call, tn_error *error);
// Sets `key` to a text, whatever that looks like.
tn_status tn_set_text(tn_trainer *trainer, const char *key, const char *text, tn_error *error);
// Runs `use` on a new trainer, and reports its failure.
tn_status tn_with_trainer(tn_status (*use)(tn_trainer *, const tn_invocation *, void *, tn_error *),
                          const tn_invocation *call, void *context, tn_error *error);
// Once for a whole job, as far as that can be.
void tn_print_failure(const tn_error *error);
// Of --dtype.
tn_status tn_read_dtype(const char *name, tn_dtype *dtype, tn_error *error);

tn_status tn_command_plugins(const tn_invocation *call, tn_error *error);
tn_status tn_command_plugin_new(const tn_invocation *call, tn_error *error);
tn_status tn_command_plugin_show(const tn_invocation *call, tn_error *error);
tn_status tn_command_plugin_check(const tn_invocation *call, tn_error *error);
tn_status tn_command_manual(const tn_invocation *call, tn_error *error);
tn_status tn_command_completion(const tn_invocation *call, tn_error *error);
tn_status tn_command_train(const tn_invocation *call, tn_error *error);
tn_status tn_command_eval(const tn_invocation *call, tn_error *error);
tn_status tn_command_predict(const tn_invocation *call, tn_error *error);
tn_status tn_command_tokenize(const tn_invocation *call, tn_error *error);
tn_status tn_command_plan(const tn_invocation *call, tn_error *error);
tn_status tn_command_export(const tn_invocation *call, tn_error *error);
tn_status tn_command_generate(const tn_invocation *call, tn_error *error);
tn_status tn_command_bench(const tn_invocation *call, tn_error *error);
tn_status tn_command_selftest(const tn_invocation *call, tn_error *error);
