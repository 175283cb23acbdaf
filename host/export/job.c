#include "host/export/job.h"

#include <unistd.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/folders.h"
#include "host/export/folder.h"
#include "host/export/gguf_file.h"

tn_status tn_export_check_target(tn_arena *arena, const tn_export_job *job) {
    if (job->as_gguf && tn_path_is_listed(job->target))
        return tn_refuse(arena->error, "%s exists; remove it, or choose another name", job->target);
    if (job->as_gguf) return TN_OK;
    tn_entry_name *entries;
    TN_TRY(tn_list_folder(arena, job->target, false, &entries));
    return entries ? tn_refuse(arena->error, "%s is not empty; choose a new folder", job->target) : TN_OK;
}

bool tn_export_needs_model(tn_arena *arena, const tn_export_job *job) {
    return job->as_gguf || !job->source.record || !tn_shards_exist(arena, job->source.folder, TN_MODEL_WEIGHTS);
}

static tn_status copy_model_files(tn_arena *arena, const char *folder, const tn_export_source *source) {
    const json_t *names = json_object_get(source->record, "model_files");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && !strchr(name, '/'))
            TN_TRY(tn_copy_file(arena, tn_path_join(arena, folder, name), tn_path_join(arena, source->folder, name)));
    }
    return TN_OK;
}

// The exporter is NULL if there is no model.
static tn_status write_as(tn_arena *arena, const char *path, const tn_export_job *job, const tn_export_feed *feed,
                          const tn_exporter *exporter) {
    TN_TRY(tn_make_folder(arena, job->as_gguf ? tn_path_folder(arena, path) : path));
    if (job->as_gguf) return tn_gguf_write_model(arena, path, feed, exporter->tokenizer_folder, job->gguf_type);
    TN_TRY(exporter ? tn_export_description(exporter, arena, path) : copy_model_files(arena, path, &job->source));
    return tn_folder_write_weights(arena, path, feed, job->dtype, job->shard_bytes);
}

// The target is checked again, since writing may take minutes.
static tn_status publish(tn_arena *arena, const tn_export_job *job, const tn_export_feed *feed,
                         const tn_exporter *exporter) {
    const char *partial = tn_arena_format(arena, "%s.partial-%d", job->target, (int)getpid()), *existing = partial;
    while ((existing = tn_path_folder(arena, existing)) && !tn_path_is_listed(existing)) continue;
    if (!partial || !existing) return TN_FAILED;
    if (write_as(arena, partial, job, feed, exporter) == TN_OK && tn_export_check_target(arena, job) == TN_OK &&
        tn_move(arena, job->target, partial) == TN_OK) {
        tn_say("wrote %s from %s", job->target, job->source.folder);
        return TN_OK;
    }
    tn_discard_folder(partial);
    const char *below = partial + strlen(existing);
    tn_remove_within(arena, existing, below + strspn(below, "/")); // with the folders that were made for it
    return tn_failure(arena->error);
}

tn_status tn_export_without_model(tn_arena *arena, const tn_export_job *job) {
    tn_export_feed feed;
    TN_TRY(tn_export_feed_from_checkpoint(arena, &job->source, &feed));
    return publish(arena, job, &feed, NULL);
}

tn_status tn_export_through_model(tn_arena *arena, const tn_export_job *job, const tn_exporter *exporter) {
    tn_export_feed feed;
    TN_TRY(tn_export_feed_from_model(arena, exporter->model, &feed));
    return publish(arena, job, &feed, exporter);
}
