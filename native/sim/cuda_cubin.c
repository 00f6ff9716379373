/* A cubin's architecture and its kernels' names. */
#include "cuda_sim.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

int is_cubin(const void *image)
{
    return !strncmp(image, ELFMAG, SELFMAG);
}

CUresult cubin_entries(const void *image, const struct sim_gpu *gpu, char **ptx)
{
    const char *bytes = image;
    Elf64_Ehdr header;
    Elf64_Shdr names;
    Elf64_Shdr section;
    memcpy(&header, image, sizeof header);
    unsigned shift = header.e_ident[EI_ABIVERSION] < 8 ? 0 : 8; /* Version 8 moved it to the second byte. */
    unsigned architecture = header.e_flags >> shift & 0xFF;
    int runs = architecture / 10 == (unsigned)gpu->cc_major && architecture % 10 <= (unsigned)gpu->cc_minor;
    REQUIRE(header.e_machine == EM_CUDA && runs, CUDA_ERROR_NO_BINARY_FOR_GPU);
    size_t size;
    FILE *text = open_memstream(ptx, &size);
    REQUIRE(text, CUDA_ERROR_OUT_OF_MEMORY);
    memcpy(&names, bytes + header.e_shoff + header.e_shstrndx * sizeof names, sizeof names);
    for (unsigned index = 0; index < header.e_shnum; index++) {
        memcpy(&section, bytes + header.e_shoff + index * sizeof section, sizeof section);
        const char *name = bytes + names.sh_offset + section.sh_name;
        if (!strncmp(name, ".text.", strlen(".text.")))
            fprintf(text, ".entry %s() {}\n", name + strlen(".text."));
    }
    fclose(text);
    return CUDA_SUCCESS;
}
