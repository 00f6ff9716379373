/* Decides where a gate leads, at its first call. gates.h says why there are gates. */
#include "gates.h"

#include <dlfcn.h>

__thread __attribute__((tls_model("initial-exec"))) unsigned duties_under_way;

/* Every register that can hold an argument is kept across the call to choose_target. */
/* clang-format off */
#if defined __x86_64__
#define OPEN_GATE \
    "endbr64\n" \
    "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n" \
    "sub $128, %rsp\n" \
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups %xmm\\n, 16 * \\n(%rsp)\n .endr\n" \
    "mov %r11, %rdi\n" \
    "mov 184(%rsp), %rsi\n" \
    "call choose_target\n" \
    "mov %rax, %r11\n" \
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups 16 * \\n(%rsp), %xmm\\n\n .endr\n" \
    "add $128, %rsp\n" \
    "pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi\n" \
    "jmp *%r11\n"
#else
#define EACH_ARGUMENT(pair, single) \
    pair " x0, x1, [sp, 16]\n" pair " x2, x3, [sp, 32]\n" pair " x4, x5, [sp, 48]\n" pair " x6, x7, [sp, 64]\n" \
    single " x8, [sp, 80]\n" \
    pair " q0, q1, [sp, 96]\n" pair " q2, q3, [sp, 128]\n" pair " q4, q5, [sp, 160]\n" pair " q6, q7, [sp, 192]\n"
#define OPEN_GATE \
    "hint 34\n" \
    "stp x29, x30, [sp, -224]!\n" \
    EACH_ARGUMENT("stp", "str") \
    "mov x0, x17\n" \
    "mov x1, x30\n" \
    "bl choose_target\n" \
    "mov x16, x0\n" \
    EACH_ARGUMENT("ldp", "ldr") \
    "ldp x29, x30, [sp], 224\n" \
    "br x16\n"
#endif
/* clang-format on */

ASSEMBLY_FUNCTION("open_gate", OPEN_GATE ".hidden open_gate\n");

/* A library that was opened without RTLD_GLOBAL finds functions among its own dependencies, where RTLD_NEXT doesn't. */
static void *in_scope_of(const void *caller, const char *name)
{
    Dl_info info;
    void *library = dladdr(caller, &info) ? real_dlopen()(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = library ? real_dlsym()(library, name) : NULL;
    return found == ascend_export_named(name) ? NULL : found;
}

/* For a program that refers to a function weakly, and takes our export for a sign that the runtime has it. */
static rtError_t not_supported(void)
{
    return ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
}

__attribute__((used)) void *choose_target(struct gate *gate, const void *caller)
{
    void *original = NULL;
    void *target = ascend_hook_for(gate->name, &original);
    if (!target)
        target = real_dlsym()(RTLD_NEXT, gate->name);
    if (!target)
        target = original ? original : in_scope_of(caller, gate->name);
    dlerror();
    if (!target)
        return (void *)not_supported;
    gate->target = target;
    return target;
}
