/* open_deep LIBRARY FUNCTION [EARLIER_LIBRARY] opens a library as Julia does, and calls a function in it. */
#include <dlfcn.h>
#include <stdio.h>

/* What a library that has its own would bind to without RTLD_DEEPBIND. */
const char *whose(void)
{
    return "the program's";
}

int main(int count, char **arguments)
{
    if (count > 3 && !dlopen(arguments[3], RTLD_LAZY))
        return 1;
    void *library = dlopen(arguments[1], RTLD_LAZY | RTLD_DEEPBIND);
    void (*function)(void) = library ? dlsym(library, arguments[2]) : NULL;
    if (!function) {
        fprintf(stderr, "%s\n", dlerror());
        return 2;
    }
    function();
    return 0;
}
