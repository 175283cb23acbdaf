#include "duckdb.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libduckdb.so"

// As DuckDB's C API has them. A state of 0 is success.
typedef struct result {
    uint64_t opaque[6];
} result;

typedef struct api {
    int (*open)(const char *path, void **database);
    int (*connect)(void *database, void **connection);
    int (*query)(void *connection, const char *query, result *out);
    const char *(*result_error)(result *of);
    int64_t (*value_int64)(result *of, uint64_t column, uint64_t row);
} api;

// conda-forge's build needs a newer libstdc++ than the system's, which the host has loaded. In a namespace of its own
// it gets the one beside it.
static void *open_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return library ? library : dlmopen(LM_ID_NEWLM, path, RTLD_NOW);
}

static void *find_library(void) {
    static const char *const places[][2] = {
        {"XDG_CACHE_HOME", "tenter/duckdb/lib"}, {"HOME", ".cache/tenter/duckdb/lib"}, {"CONDA_PREFIX", "lib"}};
    const char *named = getenv("TENTER_DUCKDB");
    if (named && *named) return open_library(named);
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *base = getenv(places[i][0]);
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s/" LIBRARY, base ? base : "", places[i][1]);
        if (base && *base == '/' && access(path, F_OK) == 0) return open_library(path);
    }
    return open_library(LIBRARY);
}

static bool bind_function(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address;
}

static bool load(api *duckdb) {
    void *library = find_library();
#define BIND(name) bind_function(library, "duckdb_" #name, &duckdb->name)
    return library && BIND(open) && BIND(connect) && BIND(query) && BIND(result_error) && BIND(value_int64);
}

static bool run(const api *duckdb, void *connection, const char *query, result *out, int output, char if_failed) {
    if (duckdb->query(connection, query, out) == 0) return true;
    const char *cause = duckdb->result_error(out);
    dprintf(output, "%c%s\n", if_failed, cause ? cause : "");
    return false;
}

// Descriptors stand for the files, since DuckDB would take a path for a glob. It may download nothing, and with one
// thread it holds only a group of rows at a time.
void duckdb_convert(int input, int output) {
    api duckdb;
    void *database, *connection;
    result out;
    char query[256];
    if (!load(&duckdb)) {
        dprintf(output, "%c%s\n", DUCKDB_MISSING, dlerror());
        return;
    }
    if (duckdb.open(NULL, &database) != 0 || duckdb.connect(database, &connection) != 0) return;
    if (!run(&duckdb, connection,
             "SET autoinstall_known_extensions = false; SET threads = 1; SET temp_directory = ''; "
             "SELECT to_json(1)",
             &out, output, DUCKDB_MISSING))
        return;
    snprintf(query, sizeof query, "SELECT count(*) FROM read_parquet('/proc/self/fd/%d')", input);
    if (!run(&duckdb, connection, query, &out, output, DUCKDB_FAILED)) return;
    dprintf(output, "%c%" PRId64 "\n", DUCKDB_COUNT, duckdb.value_int64(&out, 0, 0));
    snprintf(query, sizeof query,
             "COPY (FROM read_parquet('/proc/self/fd/%d')) TO '/proc/self/fd/%d' (FORMAT json, USE_TMP_FILE false)",
             input, output);
    if (run(&duckdb, connection, query, &out, output, DUCKDB_FAILED)) dprintf(output, "%c\n", DUCKDB_END);
}
