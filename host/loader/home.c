#include "host/loader/home.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "host/base/files.h"

static const char *user_plugins(tn_arena *arena) {
    const char *data = getenv("XDG_DATA_HOME"), *user = getenv("HOME");
    if (data && *data == '/') return tn_path_join(arena, data, "tenter/plugins");
    return user && *user == '/' ? tn_path_join(arena, user, ".local/share/tenter/plugins") : NULL;
}

tn_status tn_home_find(tn_arena *arena, tn_home *home) {
    static const char in_this_library = 0;
    Dl_info self;
    char real[PATH_MAX];
    if (!dladdr(&in_this_library, &self) || !realpath(self.dli_fname, real))
        return tn_fail(arena->error, "cannot find where libtenter is");
    const char *here = tn_path_folder(arena, real);
    if (tn_path_exists(tn_path_join(arena, here, "../build.ninja")))
        *home = (tn_home){.user_plugins = tn_path_absolute(arena, here, TN_TO_CHECKOUT "/plugins"),
                          .shipped_plugins = tn_path_absolute(arena, here, "../plugins"),
                          .headers = tn_path_absolute(arena, here, TN_TO_CHECKOUT "/plugin-api"),
                          .templates = tn_path_absolute(arena, here, TN_TO_CHECKOUT "/host/kit/templates")};
    else
        *home = (tn_home){.user_plugins = user_plugins(arena),
                          .shipped_plugins = tn_path_absolute(arena, here, "tenter/plugins"),
                          .headers = tn_path_absolute(arena, here, TN_TO_INCLUDEDIR),
                          .templates = tn_path_absolute(arena, here, TN_TO_DATADIR "/tenter/templates")};
    return arena->error->status;
}
