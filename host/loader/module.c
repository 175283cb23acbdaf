#include "host/loader/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/base/versioned.h"
#include "host/base/words.h"
#include "host/loader/detach.h"
#include "host/loader/elf_file.h"
#include "host/loader/old_tables.h"

#define KIND(member, table) \
    { #member, table, offsetof(tn_tables, member) }
static const struct kind {
    const char *name;
    tn_table table;
    size_t offset;
} kinds[TN_TABLE_KINDS] = {
    KIND(process, TN_PROCESS_TABLE),     KIND(split, TN_SPLIT_TABLE),
    KIND(schedule, TN_SCHEDULE_TABLE),   KIND(step, TN_STEP_TABLE),
    KIND(callback, TN_CALLBACK_TABLE),   KIND(model, TN_MODEL_TABLE),
    KIND(criterion, TN_CRITERION_TABLE), KIND(dataset, TN_DATASET_TABLE),
    KIND(optimizer, TN_OPTIMIZER_TABLE), KIND(lr, TN_LR_TABLE),
    KIND(extend, TN_EXTEND_TABLE),       KIND(sampler, TN_SAMPLER_TABLE),
    KIND(reward, TN_REWARD_TABLE),
};

const char *tn_table_id(int kind) { return kinds[kind].table.id; }

uint32_t tn_table_set(const char *names) {
    uint32_t set = 0;
    for (int i = 0; i < TN_TABLE_KINDS; i++) set |= (uint32_t)tn_word_in(kinds[i].name, names) << i;
    return set;
}

int tn_table_kind(const char *id) {
    const size_t length = strcspn(id, "/");
    for (int i = 0; i < TN_TABLE_KINDS; i++)
        if (strncmp(kinds[i].name, id, length) == 0 && !kinds[i].name[length]) return i;
    return -1;
}

const tn_table *tn_module_table(const tn_module *module, int kind) {
    return (const tn_table *)((const char *)&module->tables + kinds[kind].offset);
}

uint32_t tn_module_tables(const tn_module *module) {
    uint32_t set = 0;
    for (int i = 0; i < TN_TABLE_KINDS; i++) set |= (uint32_t)(tn_module_table(module, i)->id != NULL) << i;
    return set;
}

static const void *item_at(const tn_array *array, uint32_t i) {
    return (const char *)array->items + (size_t)i * array->stride;
}

static const tn_table *table_at(const tn_array *tables, uint32_t i) {
    return *(const tn_table *const *)item_at(tables, i);
}

static const tn_table *table_with_id(const tn_array *tables, const char *id) {
    for (uint32_t i = 0; i < tables->count; i++)
        if (strcmp(table_at(tables, i)->id, id) == 0) return table_at(tables, i);
    return NULL;
}

static tn_status copy_table(tn_error *error, tn_table *ours, size_t our_size, const tn_table *theirs) {
    if (tn_copy_by_size(ours, our_size, theirs, theirs->size)) return TN_OK;
    return tn_refuse(error, "its %s table fills a slot that this host lacks; it needs a newer Tenter", theirs->id);
}

// Takes the newest version of the kind that both sides have, if there is one.
static tn_status take_table(tn_arena *arena, tn_module *module, int kind, tn_table *ours) {
    const tn_array *tables = &module->descriptor.tables;
    const tn_table *given = table_with_id(tables, kinds[kind].table.id);
    if (given) return copy_table(arena->error, ours, kinds[kind].table.size, given);
    for (const tn_old_table *old = tn_old_tables; old->table.id; old++) {
        if (tn_table_kind(old->table.id) != kind || !(given = table_with_id(tables, old->table.id))) continue;
        tn_table *copy = tn_arena_allocate(arena, 1, (int64_t)old->table.size);
        TN_TRY(copy ? copy_table(arena->error, copy, old->table.size, given) : TN_FAILED);
        module->old_tables[kind] = copy;
        old->adapt(copy, ours);
        *ours = kinds[kind].table;
        break;
    }
    return TN_OK;
}

static tn_status read_table(tn_arena *arena, tn_module *module, int kind) {
    tn_table *ours = (tn_table *)((char *)&module->tables + kinds[kind].offset);
    TN_TRY(take_table(arena, module, kind, ours));
    TN_EACH_SLOT(slot)
        if (ours->id && tn_table_kind(slot->table) == kind && slot->flags & TN_REQUIRED &&
            !tn_slot_is_filled(slot, &module->tables))
            return tn_refuse(arena->error, "its %s table leaves a required slot empty: %s", slot->table, slot->name);
    return TN_OK;
}

// A plugin may offer several versions of a table, to load in hosts of several ages. One of each kind must be known.
static tn_status read_tables(tn_arena *arena, tn_module *module) {
    const tn_array *tables = &module->descriptor.tables;
    if (!tables->count || tables->stride != sizeof(tn_table *))
        return tn_refuse(arena->error, "its descriptor's tables must be an array of one or more pointers to tables");
    for (uint32_t i = 0; i < tables->count; i++) {
        const tn_table *table = table_at(tables, i);
        if (!table || !table->id || table->size < sizeof *table || table->size % sizeof(void *) != 0)
            return tn_refuse(arena->error, "one of its tables does not start with TN_..._TABLE");
        if (table_with_id(&(tn_array){tables->items, i, tables->stride}, table->id))
            return tn_refuse(arena->error, "it has two %s tables", table->id);
    }
    for (int kind = 0; kind < TN_TABLE_KINDS; kind++) TN_TRY(read_table(arena, module, kind));
    for (uint32_t i = 0; i < tables->count; i++) {
        const char *id = table_at(tables, i)->id;
        if (tn_table_kind(id) < 0 || !tn_module_table(module, tn_table_kind(id))->id)
            return tn_refuse(arena->error, "it has a table \"%s\", which this host does not know", id);
    }
    return TN_OK;
}

static tn_status read_options(tn_arena *arena, tn_module *module) {
    const tn_plugin *plugin = &module->descriptor;
    tn_option *options = tn_arena_allocate(arena, plugin->options.count, sizeof *options);
    if (!options) return TN_FAILED;
    module->options = (tn_options){options, plugin->options.count, plugin->name};
    for (uint32_t i = 0; i < plugin->options.count; i++) {
        tn_option *option = &options[i];
        const bool known =
            tn_copy_by_size(option, sizeof *option, item_at(&plugin->options, i), plugin->options.stride);
        if (!option->name || !*option->name) return tn_refuse(arena->error, "its option %" PRIu32 " has no name", i);
        if (!known || !tn_option_size(option->type))
            return tn_refuse(arena->error, "its option \"%s\" needs a newer Tenter", option->name);
        if (option->offset % sizeof(void *) != 0 ||
            option->offset + (uint64_t)tn_option_size(option->type) > plugin->state_size)
            return tn_refuse(arena->error, "its option \"%s\" lies outside its state; set state_size", option->name);
        if (tn_word_in(option->name, "id|ranks"))
            return tn_refuse(arena->error, "the option name \"%s\" is the host's", option->name);
        if (!option->help) option->help = "";
    }
    return TN_OK;
}

bool tn_is_plugin_name(const char *name) {
    const char *letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    return name && *name && strlen(name) < TN_NAME_SIZE && !name[strspn(name, letters)];
}

static tn_status read_descriptor(tn_error *error, const tn_plugin *given, tn_plugin *plugin) {
    const tn_abi *abi = &given->abi;
    if (abi->magic != TN_ABI_MAGIC) return tn_refuse(error, "its descriptor does not start with .abi = TN_ABI");
    if (abi->major != TN_ABI_MAJOR)
        return tn_refuse(error, "it was built for ABI major version %" PRIu32 ", and this host has %d", abi->major,
                         TN_ABI_MAJOR);
    if (abi->minor > TN_ABI_MINOR)
        return tn_refuse(error, "it needs ABI %d.%" PRIu32 ", and this host has %d.%d", TN_ABI_MAJOR, abi->minor,
                         TN_ABI_MAJOR, TN_ABI_MINOR);
    if (!tn_copy_by_size(plugin, sizeof *plugin, given, abi->size) || plugin->flags >= 2 * TN_USES_LOCAL_GRADIENTS ||
        plugin->needs >= 2 * TN_WRITES_PARAMETERS)
        return tn_refuse(error, "its descriptor asks for something that this host lacks; it needs a newer Tenter");
    if (!tn_is_plugin_name(plugin->name))
        return tn_refuse(error, "its name must be 1 to %d letters, digits, '-', '_' or '.'", TN_NAME_SIZE - 1);
    if (!plugin->version) plugin->version = "";
    if (!plugin->summary) plugin->summary = "";
    return TN_OK;
}

tn_status tn_module_inspect(tn_arena *arena, const char *path, tn_module *module) {
    tn_arena mapping = {.error = arena->error};
    const tn_status checked = tn_elf_check(&mapping, path);
    tn_arena_free(&mapping);
    TN_TRY(checked);
    // Not lt_dlopen: it binds lazily, so a missing function would end the run midway, and it hides the cause of
    // failure.
    errno = 0;
    module->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module->library) {
        if (errno == ENOMEM) return tn_fail(arena->error, "out of memory");
        const char *cause = dlerror();
        const size_t length = strlen(path);
        return tn_refuse(arena->error, "%s",
                         strncmp(cause, path, length) == 0 && cause[length] == ':' ? cause + length + 2 : cause);
    }
    const tn_plugin *given = dlsym(module->library, "tn_plugin_descriptor");
    if (!given) return tn_refuse(arena->error, "it does not export the symbol tn_plugin_descriptor");
    return tn_module_adopt(arena, given, module);
}

tn_status tn_module_open(tn_arena *arena, const char *path, tn_module *module) {
    void *loaded_before = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    const int64_t threads = tn_thread_count();
    const tn_status status = tn_module_inspect(arena, path, module);
    tn_error why = {0};
    if (loaded_before) dlclose(loaded_before);
    if (status != TN_OK || loaded_before) return status;
    module->file = fopen(path, "re");
    if (tn_detach(module->library, threads, &why) != TN_OK)
        tn_say("warning: do not write to %s during the run, as %s", path, why.message);
    return TN_OK;
}

tn_status tn_module_adopt(tn_arena *arena, const tn_plugin *given, tn_module *module) {
    TN_TRY(read_descriptor(arena->error, given, &module->descriptor));
    TN_TRY(read_tables(arena, module));
    return read_options(arena, module);
}

void tn_module_close(tn_module *module) {
    if (module->library) dlclose(module->library);
    if (module->file) fclose(module->file);
    module->library = module->file = NULL;
}
