/* Before glibc 2.34 these functions are in libdl.so.2 and libpthread.so.0, which some images leave out. The limiter is
 * preloaded into every program, so it may need only libc.so.6. It refers to them weakly, and loads an old glibc's
 * library when it first calls a function that the program lacks. A test fails if one is missing from this list. */
#ifndef OLD_GLIBC_H
#define OLD_GLIBC_H

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#if !__GLIBC_PREREQ(2, 34)
#pragma weak dladdr
#pragma weak dlerror
#pragma weak dlvsym
#pragma weak pthread_create
#pragma weak pthread_detach
#pragma weak pthread_once
#pragma weak pthread_sigmask

void *from_old_glibc(const char *library, const char *name);
#define FROM(library, name) (&name ? &name : (__typeof__(&name))from_old_glibc(library, #name))

#define dladdr(...) FROM("libdl.so.2", dladdr)(__VA_ARGS__)
#define dlerror() FROM("libdl.so.2", dlerror)()
#define dlvsym(...) FROM("libdl.so.2", dlvsym)(__VA_ARGS__)
#define pthread_create(...) FROM("libpthread.so.0", pthread_create)(__VA_ARGS__)
#define pthread_detach(...) FROM("libpthread.so.0", pthread_detach)(__VA_ARGS__)
#define pthread_once(...) FROM("libpthread.so.0", pthread_once)(__VA_ARGS__)
#define pthread_sigmask(...) FROM("libpthread.so.0", pthread_sigmask)(__VA_ARGS__)

/* What pthread_atfork calls, and is in every libc.so.6. The limiter is never unloaded, so it needs no handle. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *handle);
#define pthread_atfork(...) __register_atfork(__VA_ARGS__, NULL)
#endif

#endif
