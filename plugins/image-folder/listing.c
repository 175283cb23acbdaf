#include "listing.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

// Links that fork at each level would otherwise make a few folders into billions.
enum { MOST_VISITS = 1000 };

typedef struct walk {
    tn_instance *self;
    listing *list;
    const tn_list *more_extensions;
    char path[PATH_MAX]; // of what is being looked at
    size_t top_length;
    void *visited; // a tsearch tree of `visits`
    int64_t left_out;
    char first_left_out[PATH_MAX];
} walk;

// The folders that lead to one, to notice a link back to any of them.
typedef struct trail {
    dev_t device;
    ino_t inode;
    const struct trail *parent;
} trail;

typedef struct visits {
    dev_t device;
    ino_t inode;
    int64_t count;
} visits;

static bool is_one_of(const char *word, const char *const *words) {
    while (*words && strcasecmp(word, *words) != 0) words++;
    return *words;
}

// Leaves out what file managers and archivers keep for themselves.
static int is_visible(const struct dirent *item) {
    static const char *const litter[] = {
        "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "lost+found", "$RECYCLE.BIN", "System Volume Information",
        NULL};
    return item->d_name[0] != '.' && !is_one_of(item->d_name, litter);
}

static bool is_named_as_image(const walk *at) {
    static const char *const extensions[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", NULL};
    const char *extension = strrchr(at->path, '.');
    for (int64_t i = 0; extension && i < at->more_extensions->count; i++) {
        const char *other = at->more_extensions->texts[i];
        if (strcasecmp(extension + (*other != '.'), other) == 0) return true;
    }
    return extension && is_one_of(extension, extensions);
}

// Not alphasort, which follows the locale.
static int by_bytes(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

static tn_status out_of_memory(const walk *at) {
    return at->self->host->fail(at->self, TN_FAILED, "the list of images does not fit in memory");
}

static tn_status unreadable(const walk *at) {
    return at->self->host->fail(at->self, TN_BAD_INPUT, "cannot read %s: %s", at->path, strerror(errno));
}

// Room for one more item. The capacity is the count, rounded up to a power of two.
static void *with_room(void *items, int64_t count, size_t size) {
    return count & (count - 1) ? items : realloc(items, (size_t)(count ? 2 * count : 1) * size);
}

static tn_status add_image(walk *at) {
    listing *list = at->list;
    listed *images = with_room(list->images, list->image_count, sizeof *images);
    if (images) list->images = images;
    char *path = images ? strdup(at->path + at->top_length + 1) : NULL;
    if (!path) return out_of_memory(at);
    images[list->image_count++] = (listed){path, list->class_count};
    return TN_OK;
}

// After its images.
static tn_status add_class(walk *at) {
    listing *list = at->list;
    if (!list->image_count || list->images[list->image_count - 1].class != list->class_count) {
        at->self->host->log(at->self, TN_WARNING, "%s holds no JPEG or PNG image, so it is not a class", at->path);
        return TN_OK;
    }
    char **classes = with_room(list->classes, list->class_count, sizeof *classes);
    if (classes) list->classes = classes;
    char *name = classes ? strdup(at->path + at->top_length + 1) : NULL;
    if (!name) return out_of_memory(at);
    classes[list->class_count++] = name;
    return TN_OK;
}

static int by_identity(const void *a, const void *b) {
    const visits *x = a, *y = b;
    if (x->device != y->device) return x->device < y->device ? -1 : 1;
    return (x->inode > y->inode) - (x->inode < y->inode);
}

static tn_status count_visit(walk *at, const struct stat *folder) {
    visits *first = malloc(sizeof *first);
    if (first) *first = (visits){folder->st_dev, folder->st_ino, 0};
    visits **found = first ? tsearch(first, &at->visited, by_identity) : NULL;
    if (!found || *found != first) free(first);
    if (!found) return out_of_memory(at);
    if (++(*found)->count <= MOST_VISITS) return TN_OK;
    return at->self->host->fail(at->self, TN_BAD_INPUT, "links lead to %s in more than %d ways", at->path, MOST_VISITS);
}

static tn_status visit(walk *at, const trail *parent);

static tn_status visit_children(walk *at, const trail *here) {
    struct dirent **items;
    const int count = scandir(at->path, &items, is_visible, by_bytes);
    if (count < 0) return unreadable(at);
    const size_t length = strlen(at->path), room = sizeof at->path - length;
    tn_status status = TN_OK;
    for (int i = 0; i < count; i++) {
        if (status == TN_OK && (size_t)snprintf(at->path + length, room, "/%s", items[i]->d_name) >= room)
            status = at->self->host->fail(at->self, TN_BAD_INPUT, "a path is too long: %s", at->path);
        if (status == TN_OK) status = visit(at, here);
        free(items[i]);
    }
    free(items);
    at->path[length] = 0;
    return status;
}

static tn_status visit(walk *at, const trail *parent) {
    const tn_host *host = at->self->host;
    const bool in_class = parent && parent->parent;
    struct stat about;
    if (stat(at->path, &about) != 0) return unreadable(at);
    if (parent && !S_ISDIR(about.st_mode)) {
        if (in_class && S_ISREG(about.st_mode) && is_named_as_image(at)) return add_image(at);
        if (!at->left_out++) memcpy(at->first_left_out, at->path, sizeof at->path);
        return TN_OK;
    }
    for (const trail *above = parent; above; above = above->parent) {
        if (above->device != about.st_dev || above->inode != about.st_ino) continue;
        host->log(at->self, TN_WARNING, "%s leads back to a folder that holds it, and is left out", at->path);
        return TN_OK;
    }
    if (count_visit(at, &about) != TN_OK) return TN_BAD_INPUT;
    const tn_status status = visit_children(at, &(trail){about.st_dev, about.st_ino, parent});
    return status == TN_OK && parent && !in_class ? add_class(at) : status;
}

// One folder too high, the run would learn to tell training images from test images.
static bool classes_are_splits(const listing *list) {
    static const char *const splits[] = {"train", "training", "val",     "valid", "validation",
                                         "eval",  "test",     "testing", NULL};
    for (int64_t i = 0; i < list->class_count; i++)
        if (!is_one_of(list->classes[i], splits)) return false;
    return list->class_count > 1;
}

tn_status list_images(tn_instance *self, const char *folder, const tn_list *more_extensions, listing *out) {
    static const char advice[] = "for .webp files, give the dataset more_extensions: webp";
    const tn_host *host = self->host;
    walk at = {.self = self, .list = out, .more_extensions = more_extensions, .top_length = strlen(folder)};
    snprintf(at.path, sizeof at.path, "%s", folder);
    const tn_status status = visit(&at, NULL);
    tdestroy(at.visited, free);
    if (status != TN_OK) return TN_BAD_INPUT;
    if (!out->image_count)
        return host->fail(self, TN_BAD_INPUT,
                          "%s must hold a folder of JPEG or PNG images for each class, and has none; %s", folder,
                          advice);
    if (classes_are_splits(out))
        return host->fail(self, TN_BAD_INPUT,
                          "%s holds the splits %s and %s, not classes; give the path of one of them", folder,
                          out->classes[0], out->classes[1]);
    if (at.left_out)
        host->log(self, TN_WARNING,
                  "left out %" PRId64 " file%s not named as JPEG or PNG or not in a class's folder: %s%s; %s",
                  at.left_out, at.left_out > 1 ? "s" : "", at.first_left_out, at.left_out > 1 ? " ..." : "", advice);
    return TN_OK;
}

void listing_free(const listing *list) {
    for (int64_t i = 0; i < list->image_count; i++) free(list->images[i].path);
    for (int64_t i = 0; i < list->class_count; i++) free(list->classes[i]);
    free(list->images);
    free(list->classes);
}
