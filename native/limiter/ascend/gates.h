/* Defines hooks.
 *
 * The limiter exports a gate under each hooked name: a jump that touches no argument. The first call decides where it
 * leads. So a job with no soft slice pays one jump, and a library that has nothing to do with Ascend and also has an
 * `rtMalloc` still gets its own, whatever its parameters.
 *
 * One call can reach several hooks, since aclrtMalloc calls rtMalloc. Whether it does depends on how Huawei linked that
 * release. So only the outermost hook of each duty acts, and those within it pass the call on.
 */
#ifndef GATES_H
#define GATES_H

#include "ascend_limiter.h"

enum duty { OPENING = 1, CHARGING = 2, SETTLING = 4, LAUNCHING = 8, WATCHING_STREAMS = 16, WAITING = 32 };

struct gate {
    void *_Atomic target; /* first, for the assembly below */
    const char *name;
    void *export, *hook;
    void *original; /* NULL until its library is loaded, or if that lacks it */
    enum duty duty;
};

/* The linker lays all gates side by side, and names the two ends. */
extern struct gate __start_aliquot_gates[] __attribute__((visibility("hidden")));
extern struct gate __stop_aliquot_gates[] __attribute__((visibility("hidden")));
#define EACH_GATE(gate) for (struct gate *gate = __start_aliquot_gates; gate < __stop_aliquot_gates; gate++)

/* A gate's first target. It takes the gate in a scratch register, and asks `choose_target`. */
__attribute__((visibility("hidden"))) void open_gate(void);
void *choose_target(struct gate *gate, const void *caller);

extern __thread __attribute__((tls_model("initial-exec"))) unsigned duties_under_way;

/* Settling takes a lock that a charging hook may hold around its call. */
static inline bool is_nested(enum duty duty)
{
    return duties_under_way & (duty == SETTLING ? SETTLING | CHARGING : duty);
}

#if defined __x86_64__
#define JUMP_THROUGH(gate) "endbr64\nlea " gate "(%rip), %r11\njmp *(%r11)\n"
#elif defined __aarch64__
#define JUMP_THROUGH(gate) "hint 34\nadrp x17, " gate "\nadd x17, x17, :lo12:" gate "\nldar x16, [x17]\nbr x16\n"
#else
#error "this architecture needs gates"
#endif

#define ASSEMBLY_FUNCTION(name, code)                                                                                  \
    __asm__(".pushsection .text\n.globl " name "\n.type " name ", %function\n.p2align 4\n" name ":\n" code             \
            ".size " name ", . - " name "\n.popsection\n")

#define ORIGINAL(name) ((name##_function *)gate_##name.original)

/* Follow it with the hook's body. */
#define HOOK(its_duty, function, parameters, arguments)                                                                \
    typedef rtError_t function##_function parameters;                                                                  \
    EXPORT function##_function function;                                                                               \
    static function##_function hook_##function, body_##function;                                                       \
    __attribute__((used, section("aliquot_gates"), aligned(8))) struct gate gate_##function = {                        \
        .target = (void *)open_gate,                                                                                   \
        .name = #function,                                                                                             \
        .export = (void *)function,                                                                                    \
        .hook = (void *)hook_##function,                                                                               \
        .duty = its_duty};                                                                                             \
    ASSEMBLY_FUNCTION(#function, JUMP_THROUGH("gate_" #function));                                                     \
    static rtError_t hook_##function parameters                                                                        \
    {                                                                                                                  \
        if (is_nested(its_duty))                                                                                       \
            return ORIGINAL(function) arguments;                                                                       \
        duties_under_way |= its_duty;                                                                                  \
        rtError_t result = body_##function arguments;                                                                  \
        duties_under_way &= ~(unsigned)its_duty;                                                                       \
        return result;                                                                                                 \
    }                                                                                                                  \
    static rtError_t body_##function parameters

#endif
