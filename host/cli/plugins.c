// --plugins, and the commands for a plugin's author.
#include <jansson.h>

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/cli/commands.h"
#include "host/config/node.h"
#include "host/kit/check.h"
#include "host/kit/scaffold.h"
#include "host/kit/show.h"
#include "host/loader/catalog.h"

// NULL or nothing gives null. Paths and messages need not be UTF-8, but JSON must be.
static json_t *text_or_null(const char *text) {
    if (!text || !*text) return json_null();
    json_t *value = json_string(text);
    if (value) return value;
    char plain[TN_MESSAGE_SIZE];
    snprintf(plain, sizeof plain, "%s", text);
    for (char *c = plain; *c; c++)
        if (*c & 0x80) *c = '?';
    return json_string(plain);
}

static json_t *json_of(const tn_found *found) {
    const tn_probe *about = &found->about;
    json_t *tables = json_array(), *deprecated = json_array();
    for (int kind = 0; kind < TN_TABLE_KINDS; kind++) {
        if (about->tables >> kind & 1) json_array_append_new(tables, json_string(tn_probe_table_id(about, kind)));
        if (*about->old_ids[kind]) json_array_append_new(deprecated, json_string(about->old_ids[kind]));
    }
    return json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:b,s:o,s:o}", "name", text_or_null(about->name), "version",
                     text_or_null(about->version), "summary", text_or_null(about->summary), "path",
                     text_or_null(found->path), "tables", tables, "deprecated", deprecated, "on_by_default",
                     (int)(about->flags & TN_ON_BY_DEFAULT), "shadowed_by", text_or_null(found->shadowed_by), "error",
                     text_or_null(about->error));
}

static tn_status print_json(const tn_catalog *catalog, tn_error *error) {
    json_t *array = json_array();
    bool failed = !array;
    for (int64_t i = 0; i < catalog->count; i++)
        failed = failed || json_array_append_new(array, json_of(&catalog->found[i]));
    if (!failed && json_dumpf(array, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0) putchar('\n');
    json_decref(array);
    return failed ? tn_fail(error, "out of memory") : TN_OK;
}

static void print_plugin(const tn_found *found, int name_width) {
    const tn_probe *about = &found->about;
    char tables[512] = "";
    for (int kind = 0; kind < TN_TABLE_KINDS; kind++)
        if (about->tables >> kind & 1)
            snprintf(tables + strlen(tables), sizeof tables - strlen(tables), "%s%s ", tn_probe_table_id(about, kind),
                     *about->old_ids[kind] ? " (deprecated)" : "");
    if (*about->error)
        tn_print(stdout, "  %-*s  does not load: %s", name_width, about->name, about->error);
    else
        tn_print(stdout, "  %-*s  %-6s %-12s %s%s", name_width, about->name, about->version, tables, about->summary,
                 about->flags & TN_ON_BY_DEFAULT ? " (on by default)" : "");
    const char *file = strrchr(found->path, '/') + 1;
    const size_t length = strlen(about->name);
    if (strncmp(file, about->name, length) != 0 || strcmp(file + length, ".so") != 0)
        tn_print(stdout, "  %*s  in %s", name_width, "", file);
    if (found->shadowed_by) tn_print(stdout, "  %*s  shadowed by %s", name_width, "", found->shadowed_by);
}

static void print_table(const tn_catalog *catalog) {
    int64_t width = 0;
    for (int64_t i = 0; i < catalog->count; i++) width = tn_max(width, (int64_t)strlen(catalog->found[i].about.name));
    for (const tn_folder *folder = catalog->folders; folder; folder = folder->next) {
        int64_t shown = 0;
        tn_print(stdout, "%s/", folder->path);
        for (int64_t i = 0; i < catalog->count; i++) {
            if (catalog->found[i].folder != folder->path) continue;
            print_plugin(&catalog->found[i], (int)width);
            shown++;
        }
        if (!shown) puts("  (no .so files)");
    }
}

// `file`, unless it is NULL, comes first.
static tn_status read_catalog(tn_arena *arena, const tn_invocation *call, const char *file, tn_catalog *catalog) {
    tn_folder *folders = NULL;
    for (const tn_argument *argument = call->arguments; argument < call->arguments + call->count; argument++)
        if (argument->flag == TN_FLAG_PLUGIN_DIR)
            TN_TRY(tn_search_path_add(arena, &folders, argument->value, "--plugin-dir"));
    TN_TRY(tn_search_path_add_standard(arena, &folders));
    if (file) TN_TRY(tn_search_path_add_file(arena, &folders, file));
    TN_TRY(tn_catalog_read(arena, folders, catalog));
    if (!file || (catalog->count && catalog->found->path == folders->only)) return TN_OK;
    return tn_refuse(arena->error, "%s is gone", file);
}

static tn_status list(tn_arena *arena, const tn_invocation *call, tn_catalog *catalog) {
    TN_TRY(read_catalog(arena, call, NULL, catalog));
    if (tn_flag_value(call, TN_FLAG_JSON)) return print_json(catalog, arena->error);
    print_table(catalog);
    return TN_OK;
}

static tn_status show(tn_arena *arena, const tn_invocation *call, tn_catalog *catalog) {
    const bool is_file = strchr(call->operand, '/') || tn_word_in(call->operand, "*.so");
    TN_TRY(read_catalog(arena, call, is_file ? call->operand : NULL, catalog));
    const tn_found *found = tn_catalog_find(arena, catalog, is_file ? catalog->found->about.name : call->operand, "*");
    return found ? tn_show_plugin(arena, found->path) : tn_failure(arena->error);
}

static tn_status apply_flags(tn_trainer *trainer, const void *call, tn_error *error) {
    return tn_apply_flags(trainer, call, error);
}

static tn_status check(tn_arena *arena, const tn_invocation *call, tn_catalog *catalog) {
    const char **options = tn_arena_allocate(arena, call->count + 1, sizeof *options);
    const char *timeout = tn_flag_value(call, TN_FLAG_TIMEOUT);
    tn_subject subject = {
        .catalog = catalog, .options = options, .adjust = apply_flags, .context = call, .timeout = 60};
    if (!options) return TN_FAILED;
    for (const tn_argument *argument = call->arguments; argument < call->arguments + call->count; argument++)
        if (argument->flag == TN_FLAG_OPTION) {
            if (!tn_word_in(argument->value, "[!=]*=*"))
                return tn_refuse(arena->error, "--option %s: expected OPT=VAL", argument->value);
            *options++ = argument->value;
        }
    if (timeout &&
        !(tn_node_number(&(tn_node){TN_NODE_SCALAR, .text = timeout}, &subject.timeout) && subject.timeout > 0))
        return tn_refuse(arena->error, "--timeout must be a number of seconds above 0, not \"%s\"", timeout);
    TN_TRY(read_catalog(arena, call, call->operand, catalog));
    subject.found = catalog->found;
    return tn_check_plugin(arena, &subject);
}

static tn_status with_catalog(tn_status (*use)(tn_arena *, const tn_invocation *, tn_catalog *),
                              const tn_invocation *call, tn_error *error) {
    tn_arena arena = {.error = error};
    tn_catalog catalog = {0};
    const tn_status status = use(&arena, call, &catalog);
    tn_catalog_free(&catalog);
    tn_arena_free(&arena);
    return status;
}

tn_status tn_command_plugins(const tn_invocation *call, tn_error *error) { return with_catalog(list, call, error); }
tn_status tn_command_plugin_show(const tn_invocation *call, tn_error *error) { return with_catalog(show, call, error); }
tn_status tn_command_plugin_check(const tn_invocation *call, tn_error *error) {
    return with_catalog(check, call, error);
}

tn_status tn_command_plugin_new(const tn_invocation *call, tn_error *error) {
    tn_arena arena = {.error = error};
    const char *kind = tn_flag_value(call, TN_FLAG_TABLE);
    const tn_status status = tn_scaffold_plugin(&arena, call->operand, kind ? kind : "step");
    tn_arena_free(&arena);
    return status;
}
