/* glibc 2.34 gave these functions a new version. A library that asked for it would stop every program from starting
 * wherever it is preloaded under an older glibc, so it asks for their first version, which libdl.so.2 always leads to.
 */
#ifndef OLD_SYMBOLS_H
#define OLD_SYMBOLS_H

#include <dlfcn.h>

#if defined __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

__asm__(".symver dlsym, dlsym@" FIRST_GLIBC);
__asm__(".symver dlvsym, dlvsym@" FIRST_GLIBC);
__asm__(".symver dlerror, dlerror@" FIRST_GLIBC);

#pragma weak dlvsym /* musl has none. */

#endif
