#include "host/kit/show.h"

#include <inttypes.h>

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/loader/module.h"

static const char *const type_names[] = {[TN_OPTION_FLAG] = "true or false", [TN_OPTION_INTEGER] = "whole number",
                                         [TN_OPTION_NUMBER] = "number",      [TN_OPTION_TEXT] = "text",
                                         [TN_OPTION_PATH] = "path",          [TN_OPTION_NUMBERS] = "numbers",
                                         [TN_OPTION_TEXTS] = "texts",        [TN_OPTION_PATHS] = "paths",
                                         [TN_OPTION_PAIRS] = "mapping",      [TN_OPTION_INTEGERS] = "whole numbers"};

static const struct need {
    uint32_t bit;
    const char *text;
} needs[] = {{TN_READS_LOGITS, "reads logits"},         {TN_WRITES_LOGITS, "writes logits"},
             {TN_READS_GRADIENTS, "reads gradients"},   {TN_WRITES_GRADIENTS, "writes gradients"},
             {TN_READS_PARAMETERS, "reads parameters"}, {TN_WRITES_PARAMETERS, "writes parameters"}};

static void print_table(const tn_module *module, int kind) {
    const tn_table *table = tn_module_table(module, kind), *old = module->old_tables[kind];
    if (!table->id) return;
    if (old)
        printf("  %s (deprecated; it runs as %s)\n", old->id, table->id);
    else
        printf("  %s\n", table->id);
    for (size_t offset = 0; offset < sizeof module->tables; offset += sizeof(void *)) // in the header's order
        TN_EACH_SLOT(slot)
            if (slot->offset == offset && tn_table_kind(slot->table) == kind &&
                tn_slot_is_filled(slot, &module->tables))
                printf("    %s\n", slot->name);
}

static void print_option(const tn_option *option) {
    const bool numeric = option->type == TN_OPTION_INTEGER || option->type == TN_OPTION_NUMBER ||
                         option->type == TN_OPTION_NUMBERS || option->type == TN_OPTION_INTEGERS;
    char range[96] = "";
    if (numeric && isfinite(option->maximum))
        snprintf(range, sizeof range, " from %.15g to %.15g", option->minimum, option->maximum);
    else if (numeric && isfinite(option->minimum))
        snprintf(range, sizeof range, ", %.15g or more", option->minimum);
    const char *fallback = option->fallback;
    tn_print(stdout, "  %s: %s%s%s%s; %s%s", option->name,
             option->type < TN_COUNT(type_names) ? type_names[option->type] : "value", range,
             !option->choices ? ""
             : numeric        ? ", or "
                              : ", one of ",
             option->choices ? option->choices : "",
             !fallback   ? "required"
             : *fallback ? "default "
                         : "optional",
             fallback ? fallback : "");
    if (*option->help) tn_print(stdout, "    %s", option->help);
}

static void print_tasks(const char *tasks) {
    if (tasks) puts("\ntasks, the default first");
    for (size_t length; tasks && *tasks; tasks += length + (tasks[length] == '|')) {
        const size_t name = strcspn(tasks, "=|"), classes = name + (tasks[name] == '=');
        length = strcspn(tasks, "|");
        tn_print(stdout, "  %.*s: %.*s", (int)name, tasks, (int)(length - classes), tasks + classes);
    }
}

static void print_module(const tn_module *module, const char *path) {
    const tn_plugin *plugin = &module->descriptor;
    tn_print(stdout, "%s %s%s%s", plugin->name, plugin->version, *plugin->summary ? ": " : "", plugin->summary);
    tn_print(stdout, "  in %s", path);
    printf("  needs ABI %" PRIu32 ".%" PRIu32 "\n", plugin->abi.major, plugin->abi.minor);
    if (plugin->flags & TN_ON_BY_DEFAULT) puts("  on by default");
    for (const struct need *need = needs; need < needs + TN_COUNT(needs); need++)
        if (plugin->needs & need->bit) printf("  %s\n", need->text);
    if (module->tables.model.model_types)
        tn_print(stdout, "  also serves the model types %s", module->tables.model.model_types);
    print_tasks(module->tables.model.tasks);
    puts("\ntables, with the slots that it fills");
    for (int kind = 0; kind < TN_TABLE_KINDS; kind++) print_table(module, kind);
    puts(module->options.count ? "\noptions" : "\nno options");
    for (int64_t i = 0; i < module->options.count; i++) print_option(&module->options.items[i]);
}

tn_status tn_show_plugin(tn_arena *arena, const char *path) {
    tn_module module = {0};
    const tn_status status = tn_module_inspect(arena, path, &module);
    if (status == TN_OK) print_module(&module, path);
    tn_module_close(&module);
    return status;
}
