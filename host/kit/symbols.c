#include "host/kit/symbols.h"

#include <link.h>

#include "host/base/words.h"

enum { LONGEST_LIST = 300 };

// The descriptor, and what linkers and sanitizers add.
static const char expected[] =
    "tn_plugin_descriptor|_init|_fini|_edata|_end|_etext|__bss_start*|__bss_end__|_bss_end__|"
    "__end__|__odr_asan*|rust_eh_personality";

typedef struct span {
    const char *start;
    uint64_t bytes;
} span;

static bool read_at(span file, uint64_t offset, void *out, size_t bytes) {
    if (offset > file.bytes || bytes > file.bytes - offset) return false;
    memcpy(out, file.start + offset, bytes);
    return true;
}

static bool read_section(span file, uint64_t index, ElfW(Shdr) * section, span *content) {
    ElfW(Ehdr) header;
    if (!read_at(file, 0, &header, sizeof header) || index >= header.e_shnum ||
        !read_at(file, header.e_shoff + index * sizeof *section, section, sizeof *section))
        return false;
    const bool within = section->sh_offset <= file.bytes && section->sh_size <= file.bytes - section->sh_offset;
    *content = within ? (span){file.start + section->sh_offset, section->sh_size} : (span){0};
    return true;
}

static tn_status add_name(tn_arena *arena, const char **list, const char *name) {
    const size_t length = strlen(*list);
    if (length > LONGEST_LIST && tn_word_in(*list, "*...")) return TN_OK;
    *list = tn_arena_format(arena, "%s%s%s", *list, length ? ", " : "", length > LONGEST_LIST ? "..." : name);
    return *list ? TN_OK : TN_FAILED;
}

static tn_status read_symbols(tn_arena *arena, span symbols, span names, tn_stray_symbols *stray) {
    ElfW(Sym) symbol;
    for (uint64_t at = 0; read_at(symbols, at, &symbol, sizeof symbol); at += sizeof symbol) {
        const int binding = ELF64_ST_BIND(symbol.st_info);
        if (binding == STB_LOCAL || symbol.st_name >= names.bytes) continue;
        const char *name = names.start + symbol.st_name;
        // No compiler flag hides the instances of the C++ library's templates. An absolute symbol names a version.
        const bool harmless = (binding != STB_GLOBAL && tn_word_in(name, "_Z*")) || symbol.st_shndx == SHN_ABS;
        if (symbol.st_shndx == SHN_UNDEF && tn_word_in(name, "tn_*")) TN_TRY(add_name(arena, &stray->imports, name));
        if (symbol.st_shndx != SHN_UNDEF && !harmless && !tn_word_in(name, expected))
            TN_TRY(add_name(arena, &stray->exports, name));
    }
    return TN_OK;
}

tn_status tn_find_stray_symbols(tn_arena *arena, const char *path, tn_stray_symbols *stray) {
    int64_t bytes;
    const char *start = tn_arena_map(arena, path, &bytes);
    if (!start) return tn_failure(arena->error);
    const span file = {start, (uint64_t)bytes};
    ElfW(Shdr) section;
    span symbols, names;
    *stray = (tn_stray_symbols){"", ""};
    for (uint64_t i = 0; read_section(file, i, &section, &symbols); i++) {
        if (section.sh_type != SHT_DYNSYM) continue;
        if (!symbols.bytes || !read_section(file, section.sh_link, &section, &names) || !names.bytes ||
            names.start[names.bytes - 1])
            break;
        return read_symbols(arena, symbols, names, stray);
    }
    return tn_refuse(arena->error, "the symbols of %s cannot be read; check a copy that has its section headers", path);
}
