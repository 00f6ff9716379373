/* rebind/rebind.c, with which a preloaded library gets its hooks to those who look in another library first. */
#ifndef REBIND_H
#define REBIND_H

#include "common.h"

/* What is to be used instead of a function with that name and address, or NULL. It may not call the loader. */
typedef void *replacer(const char *name, void *function);
/* Each returns false if the process may not make the change. */
bool rebind_definitions(const char *library, replacer *replacement);
bool rebind_uses(const char *library, replacer *replacement);
bool is_linked_to(const char *library);
uint64_t objects_ever_loaded(void);

#endif
