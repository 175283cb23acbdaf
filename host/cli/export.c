#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "host/base/files.h"
#include "host/cli/commands.h"
#include "host/trainer/extras.h"

static tn_status read_type(const char *name, tn_export_job *job, tn_error *error) {
    const bool eight = strcasecmp(name, "q8_0") == 0, four = strcasecmp(name, "q4_0") == 0;
    if ((eight || four) && !job->as_gguf)
        return tn_refuse(error, "only a GGUF file can hold %s; end the name with .gguf, or choose fp32, bf16 or fp16",
                         name);
    if (!eight && !four && tn_read_dtype(name, &job->dtype, job->as_gguf ? &(tn_error){0} : error) != TN_OK)
        return tn_refuse(error, "--dtype must be fp32, bf16, fp16, q8_0 or q4_0, not \"%s\"", name);
    job->gguf_type = eight                   ? TN_GGML_Q8_0
                     : four                  ? TN_GGML_Q4_0
                     : job->dtype == TN_F32  ? TN_GGML_F32
                     : job->dtype == TN_BF16 ? TN_GGML_BF16
                                             : TN_GGML_F16;
    return TN_OK;
}

static tn_status read_target(tn_arena *arena, const tn_invocation *call, tn_export_job *job) {
    const char *name = call->second_operand, *extension = strrchr(name, '.'),
               *type = tn_flag_value(call, TN_FLAG_DTYPE);
    job->as_gguf = extension && strcasecmp(extension, ".gguf") == 0;
    TN_TRY(read_type(type ? type : job->as_gguf ? "fp16" : "fp32", job, arena->error));
    if (job->as_gguf && tn_flag_value(call, TN_FLAG_MAX_SHARD_SIZE))
        return tn_refuse(arena->error, "--max-shard-size is for a folder; a GGUF file is written in one piece");
    TN_TRY(tn_flag_bytes(call, TN_FLAG_MAX_SHARD_SIZE, TN_MAX_SHARD_SIZE, &job->shard_bytes, arena->error));
    TN_TRY(tn_folder_check_name(name, arena->error));
    char *path = tn_path_absolute(arena, NULL, name), real[PATH_MAX];
    if (!path) return tn_failure(arena->error);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';) path[--length] = '\0';
    job->target = realpath(path, real) ? tn_arena_format(arena, "%s", real) : path;
    return job->target ? tn_export_check_target(arena, job) : TN_FAILED;
}

// Here --dtype is the result's type, and not the one that the model computes in.
static tn_status export_model(tn_trainer *trainer, const tn_invocation *call, void *context, tn_error *error) {
    const tn_export_job *job = context;
    TN_TRY(tn_set_text(trainer, "model.path", job->source.folder, error));
    TN_TRY(tn_set_text(trainer, "device", "cpu", error));
    for (const tn_argument *argument = call->arguments; argument < call->arguments + call->count; argument++)
        if (argument->flag == TN_FLAG_PLUGIN_DIR) TN_TRY(tn_trainer_add_plugin_dir(trainer, argument->value));
    return tn_trainer_export(trainer, job);
}

static tn_status run(tn_arena *arena, const tn_invocation *call) {
    tn_export_job job = {0};
    TN_TRY(read_target(arena, call, &job));
    const char *source = tn_path_absolute(arena, NULL, call->operand);
    TN_TRY(source ? tn_export_source_open(arena, source, &job.source) : tn_failure(arena->error));
    return tn_export_needs_model(arena, &job) ? tn_with_trainer(export_model, call, &job, arena->error)
                                              : tn_export_without_model(arena, &job);
}

tn_status tn_command_export(const tn_invocation *call, tn_error *error) {
    tn_arena arena = {.error = error};
    const tn_status status = run(&arena, call);
    tn_arena_free(&arena);
    return status;
}
