#include "host/records/cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/console.h"
#include "host/base/files.h"
#include "host/base/keys.h"
#include "host/formats/checksum.h"

// Less than this is tokenized in an instant, and is not worth a file in a folder that the user has not asked for.
enum { SMALL_BYTES = 256 << 10 };

static uint64_t add_node(uint64_t sum, const tn_node *node) {
    sum = tn_key_text(tn_key_text(sum, node->key ? node->key : ""), node->text ? node->text : "");
    for (const tn_node *child = node->first; child; child = child->next) sum = add_node(sum, child);
    return tn_key(sum, (uint64_t)node->count);
}

// The time of the last change of status catches an edit that restores the size and the time of modification. Gives the
// size, or -1 for anything but a file, whose changes this would not show.
static int64_t add_file(uint64_t *stamp, const char *path) {
    struct stat about;
    if (!path || stat(path, &about) != 0 || !S_ISREG(about.st_mode)) return -1;
    const int64_t state[] = {about.st_size,         (int64_t)about.st_ino, about.st_mtim.tv_sec,
                             about.st_mtim.tv_nsec, about.st_ctim.tv_sec,  about.st_ctim.tv_nsec};
    *stamp = tn_checksum_add(*stamp, state, sizeof state);
    return about.st_size;
}

static int64_t add_files(uint64_t *stamp, tn_options options, const void *state) {
    int64_t total = 0;
    for (const tn_option *option = options.items; option < options.items + options.count; option++) {
        const tn_list paths = tn_option_files(option, state);
        for (int64_t i = 0, bytes; i < paths.count; i++, total += bytes)
            if ((bytes = add_file(stamp, paths.texts[i])) < 0) return -1;
    }
    return total;
}

static const char *usual_folder(tn_arena *arena) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache == '/') return tn_path_join(arena, cache, "tenter");
    return home && *home == '/' ? tn_path_join(arena, home, ".cache/tenter") : NULL;
}

tn_status tn_cache_key_make(tn_arena *arena, const char *folder, const char *code, tn_options options,
                            const void *state, const tn_recipe *recipe, tn_cache_key *key) {
    static const char in_this_library = 0;
    Dl_info library = {0};
    *key = (tn_cache_key){0};
    const int64_t bytes = add_files(&key->stamp, options, state);
    key->small = bytes >= 0 && bytes < SMALL_BYTES;
    dladdr(&in_this_library, &library);
    (void)add_file(&key->stamp, library.dli_fname); // without either, the version stands for the code
    (void)add_file(&key->stamp, code);
    if (bytes < 0 || (key->small && !folder)) return TN_OK;
    tn_node *given = tn_node_new(arena, TN_NODE_MAP, (tn_origin){0});
    TN_TRY(given ? tn_options_write(arena, options, state, given) : TN_FAILED);
    if (recipe->tokenizer) {
        const tn_slice template = tn_chat_template_source(recipe->chat_template),
                       for_tools = tn_chat_template_tools_source(recipe->chat_template);
        TN_TRY(tn_tokenizer_checksum(recipe->tokenizer, &key->name, arena->error));
        key->name =
            tn_checksum_add(tn_checksum_add(key->name, template.at, template.bytes), for_tools.at, for_tools.bytes);
    }
    key->name =
        add_node(tn_key_text(tn_key(key->name, recipe->classifies + 2 * recipe->prompts), options.owner), given);
    if (recipe->task) key->name = tn_key_text(key->name, recipe->task);
    key->stamp = tn_key_text(tn_key(key->stamp, key->name), TN_VERSION);
    key->folder = tn_path_join(arena, folder ? folder : usual_folder(arena), "datasets");
    return arena->error->status;
}

typedef struct opening {
    const tn_cache_key *key;
    tn_token_store *store;
    tn_store_filler *fill;
    void *context;
    tn_error *error;
    ino_t damaged; // the file that is to be replaced, or 0
    int cause;     // errno, if the last place could not be written to
} opening;

typedef struct entry_path {
    char text[PATH_MAX + 32];
} entry_path;

static entry_path path_of(const tn_cache_key *key, const char *ending) {
    entry_path path;
    snprintf(path.text, sizeof path.text, "%s/%s.%s", key->folder, tn_checksum_spell(key->name).text, ending);
    return path;
}

static ino_t inode_of(int descriptor) {
    struct stat about;
    return descriptor >= 0 && fstat(descriptor, &about) == 0 ? about.st_ino : 0;
}

static bool load(const opening *it) {
    const int descriptor = open(path_of(it->key, "tokens").text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (tn_token_store_load(it->store, descriptor, it->key->stamp) && inode_of(descriptor) != it->damaged) return true;
    tn_token_store_close(it->store);
    return false;
}

// Gives whether this place has settled it, well or badly. If not, it could not be written to, and nothing has failed.
static bool fill_into(opening *it, int descriptor) {
    it->cause = errno;
    if (descriptor < 0) return false;
    tn_token_store_start(it->store, descriptor, it->key->stamp);
    if (it->fill(it->context, it->store) == TN_OK || !it->store->cause) return true;
    it->cause = it->store->cause;
    it->error->status = TN_OK;
    tn_token_store_close(it->store);
    return false;
}

// A file system without locks costs only the sharing: each process fills a file of its own, and the last one stays.
static int wait_for_turn(const tn_cache_key *key) {
    const int lock = open(path_of(key, "lock").text, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW, 0600);
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return lock;
    tn_say("waiting for another process, which is tokenizing the same data into %s", key->folder);
    while (flock(lock, LOCK_EX) != 0 && errno == EINTR) continue;
    return lock;
}

// The tokens give the text away, so only their owner may read them.
static bool fill_entry(opening *it) {
    const entry_path entry = path_of(it->key, "tokens"), partial = path_of(it->key, "partial");
    unlink(entry.text);
    unlink(partial.text);
    const bool settled = fill_into(it, open(partial.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!settled || it->error->status != TN_OK || rename(partial.text, entry.text) != 0) unlink(partial.text);
    return settled;
}

static bool use_cache(opening *it) {
    if (load(it)) return true;
    tn_arena paths = {.error = &(tn_error){0}};
    (void)tn_make_folder(&paths, it->key->folder); // making the entry then fails too
    tn_arena_free(&paths);
    const int lock = wait_for_turn(it->key);
    const bool settled = load(it) || fill_entry(it);
    if (lock >= 0) close(lock);
    if (!settled)
        tn_say("warning: cannot write to %s: %s; the data will be tokenized at each start, unless you set cache_dir",
               it->key->folder, strerror(it->cause));
    return settled;
}

static int temporary_file(void) {
    const char *folder = getenv("TMPDIR");
    return open(folder && *folder ? folder : "/tmp", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
}

tn_status tn_cache_open(const tn_cache_key *key, tn_token_store *store, tn_store_filler *fill, void *context,
                        tn_error *error) {
    tn_token_store old = *store; // open until the end, so that no new file gets its inode
    opening it = {key, store, fill, context, error, .damaged = inode_of(old.descriptor)};
    tn_token_store_start(store, -1, 0);
    const bool settled = (key->folder && use_cache(&it)) || (!key->small && fill_into(&it, temporary_file())) ||
                         fill_into(&it, memfd_create("tokens", MFD_CLOEXEC));
    tn_token_store_close(&old);
    return settled ? error->status : tn_fail(error, "cannot store the tokens: %s", strerror(it.cause));
}
