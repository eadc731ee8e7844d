// The code that `attach --inject` copies into a running worker, to load this
// library there. It never runs from here. collector/internal/inject explains it,
// and its type stubArguments has the offsets below.
//
// It needs no debugger once it has begun: it saves and restores all that it changes.
#include "probe.h"

#ifdef __x86_64__
__asm__(
    ".set PAGE, 0; .set BLOCKED, 8\n"
    ".set CREATE, 16; .set DETACH, 24; .set ERRNO, 32; .set DLOPEN, 40; .set DLSYM, 48; .set DLERROR, 56\n"
    ".set ENTRY, 64; .set PATH, 96; .set ARGS_SIZE, 352\n"
    ".set THREAD, 352; .set CREATE_ERROR, 360; .set RETURNED, 368; .set LOADED, 384\n"
    ".set TEXT, 392; .set TEXT_SIZE, 1024\n"
    ".set RED_ZONE, 128; .set ARGS, 104\n" // from %rbp: past eleven registers, the flags and the return address
    ".set VECTORS, 0x800ff\n"                // all that XSAVE knows but AMX's tiles and the protection keys
    ".pushsection .kernelight_stub, \"a\", @progbits\n"

    // The thread is sent to the third byte. To restart a system call the kernel
    // steps back over two, and then so must the return address.
    "   jmp 1f\n"
    "   pushfq; jmp 2f\n"
    "1: pushfq; subq $2, 8(%rsp)\n"
    "2: push %rax; push %rcx; push %rdx; push %rbx; push %rbp; push %rsi; push %rdi\n"
    "   push %r8; push %r9; push %r10; push %r11\n"
    "   mov %rsp, %rbp; sub $4096, %rsp; and $-64, %rsp; cld\n"
    "   lea 512(%rsp), %rdi; xor %eax, %eax; mov $8, %ecx; rep stosq\n" // XSAVE's header
    "   mov $VECTORS, %eax; xor %edx, %edx; xsave64 (%rsp)\n"
    // rt_sigprocmask(SIG_BLOCK), which the new thread inherits
    "   mov $14, %eax; xor %edi, %edi; lea ARGS+BLOCKED(%rbp), %rsi; lea -8(%rbp), %rdx; mov $8, %r10d; syscall\n"
    // mmap(MAP_PRIVATE | MAP_ANONYMOUS) a page for the arguments and the result
    "   mov $9, %eax; mov ARGS+PAGE(%rbp), %rdi; mov $4096, %esi; mov $3, %edx; mov $0x22, %r10d\n"
    "   or $-1, %r8; xor %r9d, %r9d; syscall\n"
    "   cmp %rax, %rdi; jne 3f\n"
    "   mov %rax, %rbx; lea ARGS(%rbp), %rsi; mov $ARGS_SIZE, %ecx; rep movsb\n"
    "   call *ERRNO(%rbx); mov (%rax), %eax; mov %eax, -16(%rbp)\n"
    "   lea THREAD(%rbx), %rdi; xor %esi, %esi; lea 4f(%rip), %rdx; mov %rbx, %rcx; call *CREATE(%rbx)\n"
    "   mov %eax, CREATE_ERROR(%rbx)\n"
    "   call *ERRNO(%rbx); mov -16(%rbp), %ecx; mov %ecx, (%rax)\n"
    // clock_gettime(CLOCK_REALTIME), which is the same in every namespace
    "   mov $228, %eax; xor %edi, %edi; lea RETURNED(%rbx), %rsi; syscall\n"
    // rt_sigprocmask(SIG_SETMASK)
    "3: mov $14, %eax; mov $2, %edi; lea -8(%rbp), %rsi; xor %edx, %edx; mov $8, %r10d; syscall\n"
    "   mov $VECTORS, %eax; xor %edx, %edx; xrstor64 (%rsp)\n"
    "   mov %rbp, %rsp; pop %r11; pop %r10; pop %r9; pop %r8\n"
    "   pop %rdi; pop %rsi; pop %rbp; pop %rbx; pop %rdx; pop %rcx; pop %rax\n"
    "   popfq; ret $ARGS_SIZE+RED_ZONE\n"

    // The new thread: dlopen(RTLD_NOW), and call the entry. glibc has stored its id before it runs.
    "4: endbr64; push %rbx; mov %rdi, %rbx\n"
    "   mov THREAD(%rbx), %rdi; call *DETACH(%rbx)\n"
    "   lea PATH(%rbx), %rdi; mov $2, %esi; call *DLOPEN(%rbx); test %rax, %rax; jz 5f\n"
    "   mov %rax, %rdi; lea ENTRY(%rbx), %rsi; call *DLSYM(%rbx); test %rax, %rax; jz 5f\n"
    "   call *%rax; jmp 6f\n"
    "5: call *DLERROR(%rbx)\n"
    "6: test %rax, %rax; jz 8f; xor %ecx, %ecx\n"
    "7: mov (%rax,%rcx), %dl; mov %dl, TEXT(%rbx,%rcx); inc %ecx; test %dl, %dl; jz 8f; cmp $TEXT_SIZE, %ecx; jb 7b\n"
    "8: movb $1, LOADED(%rbx); xor %eax, %eax; pop %rbx; ret\n"
    ".popsection\n");
#endif
