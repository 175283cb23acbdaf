// Tenter's own folders. All are found from where libtenter lies, so a build tree or an installation can be moved.
#pragma once

#include "host/base/arena.h"

// The folders need not exist.
typedef struct tn_home {
    const char *user_plugins; // the checkout's, or the user's own; NULL if the user has no home
    const char *shipped_plugins;
    const char *headers; // holds tenter/plugin.h
    const char *templates;
} tn_home;

tn_status tn_home_find(tn_arena *arena, tn_home *home);
