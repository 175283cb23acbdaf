// Makes Jansson's parser fail when one of its allocations does. Left alone, Jansson 2.14 drops the character for which
// a token could not grow and reads on, so 0.000000000000000000012 comes back ten times too large with no error. No
// limit on a file's size prevents that, since even a short token has to grow.
//
// Here, once an allocation has failed, those that follow on the thread fail too, until Jansson frees something.
#include <errno.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdlib.h>

static _Thread_local bool failing;

static void *allocate(size_t bytes) {
    void *memory = failing ? NULL : malloc(bytes);
    if ((failing = !memory)) errno = ENOMEM;
    return memory;
}

static void release(void *memory) {
    failing = false;
    free(memory);
}

// A program that has given Jansson an allocator of its own keeps it.
static void replace(json_malloc_t expected, json_malloc_t new_allocate, json_free_t new_release) {
    json_malloc_t current;
    json_get_alloc_funcs(&current, NULL);
    if (current == expected) json_set_alloc_funcs(new_allocate, new_release);
}

__attribute__((constructor)) static void install(void) { replace(malloc, allocate, release); }
__attribute__((destructor)) static void remove_again(void) { replace(allocate, malloc, free); }
