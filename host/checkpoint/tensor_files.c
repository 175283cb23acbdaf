#include "host/checkpoint/tensor_files.h"

#include "host/base/files.h"
#include "host/base/scalar.h"
#include "host/checkpoint/store.h"
#include "host/formats/checksum.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    AT_ONCE = 1 << 18,    // elements in a stretch
    LEAST_SHARE = 1 << 20 // bytes that are worth a file of their own
};

// A listed tensor without data.
typedef struct held {
    tn_stored stored;
    tn_holding holding;
} held;

// A file's size and the halves of its checksum, as doubles, which the ranks can add up exactly.
enum { BYTES, HIGH, LOW, FIGURES };

typedef struct file {
    const tn_shard_file *shard;
    double *figures;
    struct file *next; // of its writer
} file;

typedef struct tn_file_set {
    tn_shards shards;
    double (*figures)[FIGURES];
    struct tn_file_set *next;
} tn_file_set;

typedef struct tn_writer {
    int32_t rank;
    file *files, **end;
    // How far its collecting has come.
    const file *file;
    const tn_stored *tensor;
    int64_t done;
} tn_writer;

void tn_list_holding(tn_arena *arena, tn_stored **list, const char *name, tn_holding holding) {
    held *it = name ? tn_arena_allocate(arena, 1, sizeof *it) : NULL;
    if (!it) return;
    const tn_weight *weight = holding.weight;
    *it = (held){{name, .tensor = holding.values ? tn_weight_on_disk(weight)
                                                 : *(holding.shape ? holding.shape : weight->parameter.value)},
                 holding};
    tn_stored_insert(list, &it->stored);
}

// A counter is fp32 until it is written.
static int64_t collected_bytes(const tn_stored *stored, int64_t count) {
    return tn_round_up(count * tn_min(tn_dtype_size(stored->tensor.dtype), sizeof(float)), sizeof(float));
}

// ---- Who writes what ----

// output_dir need not be shared: where a machine does not see it, its ranks send all that they have to those that do.
tn_status tn_tensor_files_open(tn_tensor_files *files) {
    const tn_coordinate own = files->world->layout.in[TN_WORLD];
    double *able = tn_scope_allocate(files->engine, own.size, sizeof *able);
    files->writers = tn_arena_allocate(files->arena, own.size, sizeof *files->writers);
    if (!able || !files->writers) return TN_FAILED;
    for (int32_t rank = 0; rank < own.size; rank++)
        able[rank] = rank == own.rank && (!rank || access(files->folder, W_OK | X_OK) == 0);
    TN_TRY(tn_world_all_reduce(files->world, able, own.size, TN_MAX));
    for (int32_t rank = 0; rank < own.size; rank++) {
        tn_writer *writer = &files->writers[files->writer_count];
        *writer = (tn_writer){rank, .end = &writer->files};
        files->writer_count += able[rank] > 0;
    }
    return TN_OK;
}

// Writers take the shards in order, as stages take the layers, so that most tensors stay within their stage.
tn_status tn_tensor_files_add(tn_tensor_files *files, const char *name, tn_stored *tensors, tn_stored *blobs,
                              int64_t most_bytes, bool spread) {
    int64_t total = 0, before = 0;
    for (const tn_stored *stored = tensors; stored; stored = stored->next) total += tn_stored_bytes(stored);
    if (spread) most_bytes = tn_min(most_bytes, tn_max(tn_divide_up(total, files->writer_count), LEAST_SHARE));
    tn_file_set *set = tn_arena_allocate(files->arena, 1, sizeof *set);
    TN_TRY(set ? tn_shards_split(files->arena, name, tensors, most_bytes, &set->shards) : TN_FAILED);
    file *made = tn_arena_allocate(files->arena, set->shards.count, sizeof *made);
    set->figures = tn_arena_allocate(files->arena, set->shards.count, sizeof *set->figures);
    if (!made || !set->figures) return TN_FAILED;
    for (int64_t i = 0; i < set->shards.count; i++) {
        const tn_shard_file *shard = &set->shards.items[i];
        tn_writer *writer = &files->writers[i ? (before + shard->bytes / 2) * files->writer_count / (total + 1) : 0];
        made[i] = (file){shard, set->figures[i], NULL};
        *writer->end = &made[i];
        writer->end = &made[i].next;
        before += shard->bytes;
    }
    tn_stored **end = &set->shards.items[0].tensors;
    while (*end) end = &(*end)->next;
    *end = blobs;
    set->next = files->sets;
    files->sets = set;
    files->bytes += total;
    return TN_OK;
}

bool tn_tensor_files_are_sharded(const tn_tensor_files *files) {
    for (const tn_file_set *set = files->sets; set; set = set->next)
        if (set->shards.count > 1) return true;
    return false;
}

static const file *own_files(const tn_tensor_files *files) {
    for (const tn_writer *writer = files->writers; writer < files->writers + files->writer_count; writer++)
        if (writer->rank == files->world->layout.in[TN_WORLD].rank) return writer->files;
    return NULL;
}

// ---- Collecting ----

// With no elements once the writer has had all.
static tn_stretch next_stretch(tn_writer *writer) {
    while (!writer->tensor || writer->tensor->data || writer->done == writer->tensor->tensor.count) {
        const file *next = writer->file ? writer->file->next : writer->files;
        if (!writer->tensor && !next) return (tn_stretch){0};
        if (!writer->tensor) writer->file = next;
        writer->tensor = writer->tensor ? writer->tensor->next : next->shard->tensors;
        writer->done = 0;
    }
    const tn_stretch stretch = {&((const held *)writer->tensor)->holding, writer->done,
                                tn_min(AT_ONCE, writer->tensor->tensor.count - writer->done), writer->rank};
    writer->done += stretch.count;
    return stretch;
}

// STRAIGHT is for a stretch that goes to its file at once.
enum { INBOX, OUTBOX, STRAIGHT, BUFFERS };

// Every writer gets its next stretch. This rank's goes to *out, which is a buffer of `files` if it was NULL, and has
// *bytes. Those are -1 if no writer had one.
static tn_status collect_round(tn_tensor_files *files, char **out, int64_t *bytes) {
    const int64_t room = tn_round_up(tn_min(files->bytes, AT_ONCE * sizeof(float)), sizeof(float));
    if (!files->buffers) files->buffers = tn_arena_allocate(files->arena, BUFFERS, room);
    tn_stretch *wanted = tn_scope_allocate(files->engine, files->writer_count, sizeof *wanted);
    if (!files->buffers || !wanted) return TN_FAILED;
    if (!*out) *out = files->buffers + STRAIGHT * room;
    int64_t count = 0;
    *bytes = 0;
    for (tn_writer *writer = files->writers; writer < files->writers + files->writer_count; writer++) {
        if (!(wanted[count] = next_stretch(writer)).count) continue;
        if (writer->rank == files->world->layout.in[TN_WORLD].rank)
            *bytes = collected_bytes(writer->tensor, wanted[count].count);
        count++;
    }
    if (!count) *bytes = -1;
    return tn_collect(files->world, files->engine, wanted, count, *out, files->buffers + INBOX * room,
                      files->buffers + OUTBOX * room);
}

// Without a snapshot, this rank has no use for what it still gets.
static tn_status collect_rest(tn_tensor_files *files, char *snapshot) {
    for (int64_t bytes = 0, at = 0; bytes >= 0; at += bytes)
        TN_TRY(TN_SCOPED(files->engine, collect_round(files, &(char *){snapshot ? snapshot + at : NULL}, &bytes)));
    return TN_OK;
}

int64_t tn_tensor_files_snapshot_bytes(const tn_tensor_files *files) {
    int64_t bytes = 0;
    for (const file *own = own_files(files); own; own = own->next)
        for (const tn_stored *stored = own->shard->tensors; stored; stored = stored->next)
            bytes += stored->data ? 0 : collected_bytes(stored, stored->tensor.count);
    return bytes;
}

tn_status tn_tensor_files_snapshot(tn_tensor_files *files, void *memory) {
    files->snapshot = memory;
    return collect_rest(files, memory);
}

// The next stretch of this rank's files. NULL if collecting fails.
static const void *take_stretch(tn_tensor_files *files, int64_t bytes) {
    if (files->snapshot) return (files->snapshot += bytes) - bytes;
    char *out = NULL;
    return TN_SCOPED(files->engine, collect_round(files, &out, &bytes)) == TN_OK ? out : NULL;
}

// ---- Writing ----

typedef struct writing {
    tn_tensor_files *files;
    const file *file;
    tn_arena *arena;
    tn_running_sum *sum;
} writing;

static void put(FILE *stream, const writing *it, const void *data, int64_t bytes) {
    tn_running_sum_add(it->sum, data, bytes);
    it->file->figures[BYTES] += (double)fwrite(data, 1, (size_t)bytes, stream);
}

static bool are_finite(const float *values, int64_t count) {
    bool finite = true;
    for (int64_t i = 0; i < count; i++) finite &= isfinite(values[i]) != 0;
    return finite;
}

static tn_status write_held(FILE *stream, const writing *it, const held *tensor, tn_error *error) {
    const tn_stored *stored = &tensor->stored;
    for (int64_t done = 0; done < stored->tensor.count && !ferror(stream); done += AT_ONCE) {
        const int64_t count = tn_min(AT_ONCE, stored->tensor.count - done);
        const float *values = take_stretch(it->files, collected_bytes(stored, count));
        if (!values) return TN_FAILED;
        if (tensor->holding.values && !are_finite(values, count))
            return tn_fail(error, "after step %" PRId64 ", %s holds NaN or infinity, so no model is saved",
                           it->files->step, stored->name);
        if (stored->tensor.dtype == TN_I64)
            for (int64_t i = 0; i < count; i++) put(stream, it, &(int64_t){llroundf(values[i])}, sizeof(int64_t));
        else
            put(stream, it, values, count * tn_dtype_size(stored->tensor.dtype));
    }
    return TN_OK;
}

static tn_status write_tensors(FILE *stream, const void *content, tn_error *error) {
    const writing *it = content;
    int64_t bytes;
    const char *header = tn_safetensors_header(it->arena, it->file->shard->tensors, &bytes);
    if (!header) return tn_failure(error);
    put(stream, it, header, bytes);
    for (const tn_stored *stored = it->file->shard->tensors; stored && !ferror(stream); stored = stored->next) {
        if (stored->data)
            put(stream, it, stored->data, tn_stored_bytes(stored));
        else
            TN_TRY(write_held(stream, it, (const held *)stored, error));
    }
    const uint64_t sum = tn_running_sum_value(it->sum);
    it->file->figures[HIGH] = (double)(sum >> 32);
    it->file->figures[LOW] = (double)(uint32_t)sum;
    return TN_OK;
}

tn_status tn_tensor_files_write(tn_tensor_files *files, tn_error *error) {
    tn_arena arena = {.error = error};
    for (const file *own = own_files(files); own; own = own->next) {
        const writing it = {files, own, &arena, tn_running_sum_new(&arena)};
        if (!it.sum ||
            tn_write_file(&arena, tn_path_join(&arena, files->folder, own->shard->name), write_tensors, &it) != TN_OK)
            break;
    }
    tn_arena_free(&arena);
    if (files->snapshot) return TN_OK;
    return files->engine->error->status ?: collect_rest(files, NULL);
}

tn_status tn_tensor_files_list(tn_tensor_files *files, json_t *sums, tn_error *error) {
    for (const tn_file_set *set = files->sets; set; set = set->next) {
        TN_TRY(tn_world_all_reduce(files->world, *set->figures, set->shards.count * FIGURES, TN_SUM));
        for (int64_t i = 0; sums && i < set->shards.count; i++) {
            const double *figures = set->figures[i];
            TN_TRY(tn_store_list_file(sums, set->shards.items[i].name, (int64_t)figures[BYTES],
                                      (uint64_t)figures[HIGH] << 32 | (uint64_t)figures[LOW], error));
        }
    }
    return TN_OK;
}

tn_status tn_tensor_files_finish(const tn_tensor_files *files, tn_arena *arena) {
    for (const tn_file_set *set = files->sets; set; set = set->next) {
        for (int64_t i = 0; i < set->shards.count; i++) {
            const char *path = tn_path_join(arena, files->folder, set->shards.items[i].name);
            struct stat about;
            if (!path || stat(path, &about) != 0 || about.st_size != (off_t)set->figures[i][BYTES])
                return tn_fail(arena->error,
                               "%s is not there as its rank wrote it; if that rank's machine has a folder of its own "
                               "under this name, remove it",
                               path ? path : "a file");
        }
        TN_TRY(tn_shards_write_index(arena, files->folder, &set->shards));
    }
    return TN_OK;
}
