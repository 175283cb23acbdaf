#include "host/loader/elf_file.h"

#include <dlfcn.h>
#include <inttypes.h>

typedef struct elf {
    const char *start;
    int64_t bytes;
    ElfW(Ehdr) header;
} elf;

static bool holds(const elf *file, uint64_t offset, uint64_t bytes) {
    return offset <= (uint64_t)file->bytes && bytes <= (uint64_t)file->bytes - offset;
}

// Copies, since nothing makes an offset in the file aligned.
static bool read_item(const elf *file, uint64_t table, uint64_t index, void *out, size_t bytes) {
    if (!holds(file, table, (index + 1) * bytes)) return false;
    memcpy(out, file->start + table + index * bytes, bytes);
    return true;
}

static bool is_whole(const elf *file) {
    const ElfW(Ehdr) *header = &file->header;
    ElfW(Phdr) segment;
    for (uint64_t i = 0; i < header->e_phnum; i++)
        if (!read_item(file, header->e_phoff, i, &segment, sizeof segment) ||
            !holds(file, segment.p_offset, segment.p_filesz))
            return false;
    return holds(file, header->e_shoff, (uint64_t)header->e_shnum * header->e_shentsize);
}

static tn_status open_elf(tn_arena *arena, const char *path, elf *file) {
    static const char in_this_library = 0;
    if (!(file->start = tn_arena_map(arena, path, &file->bytes))) return tn_failure(arena->error);
    if (file->bytes < SELFMAG || memcmp(file->start, ELFMAG, SELFMAG) != 0)
        return tn_refuse(arena->error, "it is not an ELF file");
    if (read_item(file, 0, 0, &file->header, sizeof file->header)) {
        Dl_info self;
        const ElfW(Ehdr) *header = &file->header, *ours = dladdr(&in_this_library, &self) ? self.dli_fbase : header;
        if (memcmp(header->e_ident, ours->e_ident, EI_DATA + 1) != 0 || header->e_machine != ours->e_machine)
            return tn_refuse(arena->error, "it was built for another processor (ELF machine %d; this is %d)",
                             header->e_machine, ours->e_machine);
        if (header->e_type != ET_DYN) return tn_refuse(arena->error, "it is not a shared object; link it with -shared");
        if (is_whole(file)) return TN_OK;
    }
    return tn_refuse(arena->error, "it is truncated, at %" PRId64 " bytes", file->bytes);
}

tn_status tn_elf_check(tn_arena *arena, const char *path) { return open_elf(arena, path, &(elf){0}); }

static bool read_section(const elf *file, uint64_t index, ElfW(Shdr) * section) {
    return index < file->header.e_shnum && read_item(file, file->header.e_shoff, index, section, sizeof *section);
}

static bool has_content(const elf *file, const ElfW(Shdr) * section) {
    return section->sh_size && holds(file, section->sh_offset, section->sh_size);
}

// The last name must end within its section, so that every name does.
static bool find_dynamic_symbols(const elf *file, ElfW(Shdr) * table, ElfW(Shdr) * names) {
    for (uint64_t i = 0; read_section(file, i, table); i++)
        if (table->sh_type == SHT_DYNSYM)
            return has_content(file, table) && read_section(file, table->sh_link, names) && has_content(file, names) &&
                   !file->start[names->sh_offset + names->sh_size - 1];
    return false;
}

tn_status tn_elf_symbols(tn_arena *arena, const char *path, tn_elf_symbol **symbols, int64_t *count) {
    elf file;
    ElfW(Shdr) table, names;
    ElfW(Sym) entry;
    TN_TRY(open_elf(arena, path, &file));
    if (!find_dynamic_symbols(&file, &table, &names))
        return tn_refuse(arena->error, "the symbols of %s cannot be read; check a copy that has its section headers",
                         path);
    const uint64_t entries = table.sh_size / sizeof entry;
    if (!(*symbols = tn_arena_allocate(arena, (int64_t)entries, sizeof **symbols))) return TN_FAILED;
    *count = 0;
    for (uint64_t i = 0; i < entries && read_item(&file, table.sh_offset, i, &entry, sizeof entry); i++)
        if (ELF64_ST_BIND(entry.st_info) != STB_LOCAL && entry.st_name < names.sh_size)
            (*symbols)[(*count)++] = (tn_elf_symbol){file.start + names.sh_offset + entry.st_name, entry};
    return TN_OK;
}
