/* The public functions of libascendcl.so. Each jumps to its code: see acl_sim.h. */

#if defined __x86_64__
#define JUMP(target) "endbr64\njmp " target "@PLT\n"
#elif defined __aarch64__
#define JUMP(target) "hint 34\nb " target "\n" /* The hint is a landing pad for branch target identification. */
#else
#error "this architecture needs a jump"
#endif

#define PUBLIC(name)                                                                                                   \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", %function\n.p2align 4\n" #name                     \
            ":\n" JUMP(#name "Impl") ".size " #name ", . - " #name "\n.popsection\n");
#define CALL(name, parameters) PUBLIC(name)
#define LAUNCH_CALL(name, parameters, arguments) PUBLIC(name)
#include "acl_calls.h"

CALL(aclInit, ())
CALL(aclFinalize, ())
CALL(aclrtCreateBinary, ())
CALL(aclrtDestroyBinary, ())
CALL(aclrtGetSocName, ())
