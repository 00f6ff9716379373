/* dlsym and dlopen find their caller's scope and RUNPATH from their return address, so they must be reached by a jump.
 * TRAMPOLINE(name) defines a function of two arguments, which asks route_##name where to jump with them. */
#ifndef TRAMPOLINE_H
#define TRAMPOLINE_H

#if defined __x86_64__
#define ROUTE_AND_JUMP(router)                                                                                         \
    "endbr64\n"                                                                                                        \
    "push %rdi; push %rsi; push %rsi\n"                                                                                \
    "call " router "\n"                                                                                                \
    "pop %rsi; pop %rsi; pop %rdi\n"                                                                                   \
    "jmp *%rax\n"
#elif defined __aarch64__
#define ROUTE_AND_JUMP(router)                                                                                         \
    "hint 34\n" /* a landing pad for branch target identification */                                                   \
    "stp x29, x30, [sp, -32]!\n"                                                                                       \
    "stp x0, x1, [sp, 16]\n"                                                                                           \
    "bl " router "\n"                                                                                                  \
    "mov x16, x0\n"                                                                                                    \
    "ldp x0, x1, [sp, 16]\n"                                                                                           \
    "ldp x29, x30, [sp], 32\n"                                                                                         \
    "br x16\n"
#else
#error "this architecture needs a trampoline"
#endif

#define TRAMPOLINE(name)                                                                                               \
    __asm__(".pushsection .text\n"                                                                                     \
            ".globl " #name "\n"                                                                                       \
            ".type " #name ", %function\n"                                                                             \
            ".p2align 4\n" #name ":\n" ROUTE_AND_JUMP("route_" #name) ".size " #name ", . - " #name "\n"               \
                                                                      ".popsection\n")

#endif
