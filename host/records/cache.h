// Where a store lives: in the cache folder, where later runs and other ranks find it, or failing that in a temporary
// file, or in memory. Whatever state the cache is in, the caller gets the same store.
//
// An entry's name comes from the reader, its options and the tokenizer. The state of the data's files and of the code
// is in its stamp, so an entry that has gone stale is replaced rather than left behind.
#pragma once

#include "host/config/options.h"
#include "host/records/store.h"

typedef struct tn_cache_key {
    const char *folder; // NULL to keep nothing
    uint64_t name, stamp;
    bool small; // so that memory will do
} tn_cache_key;

// `folder` is the run's cache_dir or NULL, and `code` the plugin's file or NULL. The key lasts as long as the arena.
tn_status tn_cache_key_make(tn_arena *arena, const char *folder, const char *code, tn_options options,
                            const void *state, const tn_recipe *recipe, tn_cache_key *key);

// Fills a store that has been started.
typedef tn_status tn_store_filler(void *context, tn_token_store *store);
// `store` is closed, or is one that was found damaged, which it replaces. Of several processes that want the same
// entry, one fills it while the others wait.
tn_status tn_cache_open(const tn_cache_key *key, tn_token_store *store, tn_store_filler *fill, void *context,
                        tn_error *error);
