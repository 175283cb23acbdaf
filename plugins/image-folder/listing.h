// The index of a folder of class folders. Its order depends on the bytes of the names alone.
#ifndef IMAGE_FOLDER_LISTING_H
#define IMAGE_FOLDER_LISTING_H

#include <tenter/plugin.h>

typedef struct listed {
    char *path; // from the top folder
    int64_t class;
} listed;

typedef struct listing {
    listed *images;
    int64_t image_count;
    char **classes;
    int64_t class_count;
} listing;

// A file counts if it is named as a JPEG or a PNG, or has one of `more_extensions`, with or without the dot.
tn_status list_images(tn_instance *self, const char *folder, const tn_list *more_extensions, listing *out);
// Also after a failure.
void listing_free(const listing *list);

#endif
