#include <limits.h>
#include <stdlib.h>

#include "host/base/files.h"
#include "host/checkpoint/convert.h"
#include "host/cli/commands.h"
#include "host/formats/model_folder.h"

tn_status tn_command_export(const tn_invocation *call, tn_error *error) {
    const char *type = tn_flag_value(call, TN_FLAG_DTYPE);
    tn_dtype dtype = TN_F32;
    if (type) TN_TRY(tn_read_dtype(type, &dtype, error));
    TN_TRY(tn_folder_check_name(call->second_operand, error));
    tn_arena arena = {.error = error};
    const char *source = tn_path_absolute(&arena, NULL, call->operand);
    char *folder = tn_path_absolute(&arena, NULL, call->second_operand);
    for (size_t length = folder ? strlen(folder) : 0; length > 1 && folder[length - 1] == '/';) folder[--length] = '\0';
    char real[PATH_MAX];
    if (folder && realpath(folder, real)) folder = real;
    const tn_status status = source && folder ? tn_checkpoint_convert(&arena, folder, source, dtype) : error->status;
    tn_arena_free(&arena);
    return status;
}
