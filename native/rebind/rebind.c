/* Edits what the loader has mapped: a library's table of symbols, and the addresses that others have taken from it.
 * All edits are made inside dl_iterate_phdr, which keeps objects from being unloaded and lets in one thread at a time.
 */
#include "rebind.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined __x86_64__
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#else
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#endif

typedef struct dl_phdr_info object;

struct task {
    const char *library;
    replacer *replacement;
    bool failed;
};

static const Elf64_Dyn *dynamic_section(const object *loaded)
{
    static const Elf64_Dyn empty = {DT_NULL, {0}};
    for (const Elf64_Phdr *segment = loaded->dlpi_phdr; segment < loaded->dlpi_phdr + loaded->dlpi_phnum; segment++)
        if (segment->p_type == PT_DYNAMIC)
            return (const Elf64_Dyn *)(loaded->dlpi_addr + segment->p_vaddr);
    return &empty;
}

static uint64_t dynamic_value(const object *loaded, int64_t tag)
{
    for (const Elf64_Dyn *entry = dynamic_section(loaded); entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* The loader has added the object's base, unless the section is read-only. */
static void *dynamic_table(const object *loaded, int64_t tag)
{
    uint64_t address = dynamic_value(loaded, tag);
    if (address && address < loaded->dlpi_addr)
        address += loaded->dlpi_addr;
    return (void *)address;
}

static bool names(const object *loaded, int64_t tag, const char *library)
{
    const char *strings = dynamic_table(loaded, DT_STRTAB);
    for (const Elf64_Dyn *entry = dynamic_section(loaded); entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag && !strcmp(strings + entry->d_un.d_val, library))
            return true;
    return false;
}

/* Only the hash tables tell. In GNU's, the last symbol ends the chain of the last bucket. */
static size_t symbol_count(const object *loaded)
{
    const uint32_t *classic = dynamic_table(loaded, DT_HASH);
    if (classic)
        return classic[1]; /* its number of chains, which is one for each symbol */
    const uint32_t *gnu = dynamic_table(loaded, DT_GNU_HASH);
    if (!gnu)
        return 0;
    uint32_t bucket_count = gnu[0];
    uint32_t first_hashed = gnu[1];
    uint32_t filter_words = gnu[2];
    uint32_t last = 0;
    const uint32_t *buckets = gnu + 4 + 2 * filter_words;
    const uint32_t *chains = buckets + bucket_count;
    for (uint32_t at = 0; at < bucket_count; at++)
        last = (uint32_t)most(last, buckets[at]);
    if (last < first_hashed)
        return 0;
    while (!(chains[last - first_hashed] & 1))
        last++;
    return last + 1;
}

static int protection_of(const object *loaded, uintptr_t address, uintptr_t page_bytes)
{
    int protection = PROT_READ;
    for (const Elf64_Phdr *segment = loaded->dlpi_phdr; segment < loaded->dlpi_phdr + loaded->dlpi_phnum; segment++) {
        uintptr_t start = loaded->dlpi_addr + segment->p_vaddr;
        uintptr_t end = start + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO && address >= start - start % page_bytes &&
            address < end - end % page_bytes)
            return PROT_READ;
        bool holds_address = segment->p_type == PT_LOAD && address >= start && address < end;
        if (holds_address && segment->p_flags & PF_W)
            protection |= PROT_WRITE;
        if (holds_address && segment->p_flags & PF_X)
            protection |= PROT_EXEC;
    }
    return protection;
}

/* The page keeps its other rights throughout, since other threads may be using it. */
static bool overwrite(const object *loaded, uint64_t *word, uint64_t value)
{
    uintptr_t page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    void *page = (void *)((uintptr_t)word / page_bytes * page_bytes);
    int protection = protection_of(loaded, (uintptr_t)word, page_bytes);
    if (mprotect(page, page_bytes, protection | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    mprotect(page, page_bytes, protection);
    return true;
}

static int replace_definitions(object *loaded, size_t size, void *argument)
{
    (void)size;
    struct task *task = argument;
    if (!names(loaded, DT_SONAME, task->library))
        return 0;
    const char *strings = dynamic_table(loaded, DT_STRTAB);
    Elf64_Sym *symbols = dynamic_table(loaded, DT_SYMTAB);
    Elf64_Sym *end = symbols + symbol_count(loaded);
    for (Elf64_Sym *symbol = symbols; symbol < end; symbol++) {
        if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC)
            continue;
        void *hook = task->replacement(strings + symbol->st_name, (void *)(loaded->dlpi_addr + symbol->st_value));
        if (hook && !overwrite(loaded, &symbol->st_value, (uintptr_t)hook - loaded->dlpi_addr))
            task->failed = true;
    }
    return 0;
}

static void replace_in_relocations(const object *loaded, struct task *task, int64_t table_tag, int64_t size_tag)
{
    const char *strings = dynamic_table(loaded, DT_STRTAB);
    const Elf64_Sym *symbols = dynamic_table(loaded, DT_SYMTAB);
    const Elf64_Rela *relocations = dynamic_table(loaded, table_tag);
    size_t count = dynamic_value(loaded, size_tag) / sizeof *relocations;
    for (size_t at = 0; at < count; at++) {
        uint64_t type = ELF64_R_TYPE(relocations[at].r_info);
        uint64_t *slot = (uint64_t *)(loaded->dlpi_addr + relocations[at].r_offset);
        bool holds_address = type == CALL_SLOT || type == ADDRESS_SLOT || type == POINTER;
        bool is_aligned = (uintptr_t)slot % sizeof *slot == 0;
        if (!holds_address || !is_aligned)
            continue;
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[at].r_info)];
        void *hook = task->replacement(strings + symbol->st_name, (void *)*slot);
        if (hook && !overwrite(loaded, slot, (uintptr_t)hook))
            task->failed = true;
    }
}

static int replace_uses(object *loaded, size_t size, void *argument)
{
    (void)size;
    struct task *task = argument;
    if (!names(loaded, DT_SONAME, task->library)) {
        replace_in_relocations(loaded, task, DT_RELA, DT_RELASZ);
        replace_in_relocations(loaded, task, DT_JMPREL, DT_PLTRELSZ);
    }
    return 0;
}

bool rebind_definitions(const char *library, replacer *replacement)
{
    struct task task = {.library = library, .replacement = replacement};
    dl_iterate_phdr(replace_definitions, &task);
    return !task.failed;
}

bool rebind_uses(const char *library, replacer *replacement)
{
    struct task task = {.library = library, .replacement = replacement};
    dl_iterate_phdr(replace_uses, &task);
    return !task.failed;
}

static int links_to(object *loaded, size_t size, void *library)
{
    (void)size;
    return names(loaded, DT_NEEDED, library);
}

bool is_linked_to(const char *library)
{
    return dl_iterate_phdr(links_to, (void *)library);
}

static int read_load_count(object *loaded, size_t size, void *count)
{
    (void)size;
    *(uint64_t *)count = loaded->dlpi_adds;
    return 1;
}

uint64_t objects_ever_loaded(void)
{
    uint64_t count = 0;
    dl_iterate_phdr(read_load_count, &count);
    return count;
}
