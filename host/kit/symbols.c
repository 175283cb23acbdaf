#include "host/kit/symbols.h"

#include "host/base/words.h"
#include "host/loader/elf_file.h"

enum { LONGEST_LIST = 300 };

// The descriptor, and what linkers and sanitizers add.
static const char expected[] =
    "tn_plugin_descriptor|_init|_fini|_edata|_end|_etext|__bss_start*|__bss_end__|_bss_end__|"
    "__end__|__odr_asan*|rust_eh_personality";

static tn_status add_name(tn_arena *arena, const char **list, const char *name) {
    const size_t length = strlen(*list);
    if (length > LONGEST_LIST && tn_word_in(*list, "*...")) return TN_OK;
    *list = tn_arena_format(arena, "%s%s%s", *list, length ? ", " : "", length > LONGEST_LIST ? "..." : name);
    return *list ? TN_OK : TN_FAILED;
}

tn_status tn_find_stray_symbols(tn_arena *arena, const char *path, tn_stray_symbols *stray) {
    tn_elf_symbol *symbols;
    int64_t count;
    TN_TRY(tn_elf_symbols(arena, path, &symbols, &count));
    *stray = (tn_stray_symbols){"", ""};
    for (const tn_elf_symbol *symbol = symbols; symbol < symbols + count; symbol++) {
        const char *name = symbol->name;
        const bool imported = symbol->entry.st_shndx == SHN_UNDEF;
        // No compiler flag hides the instances of the C++ library's templates. An absolute symbol names a version.
        const bool harmless = (ELF64_ST_BIND(symbol->entry.st_info) != STB_GLOBAL && tn_word_in(name, "_Z*")) ||
                              symbol->entry.st_shndx == SHN_ABS;
        if (imported && tn_word_in(name, "tn_*")) TN_TRY(add_name(arena, &stray->imports, name));
        if (!imported && !harmless && !tn_word_in(name, expected)) TN_TRY(add_name(arena, &stray->exports, name));
    }
    return TN_OK;
}
