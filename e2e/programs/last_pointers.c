// Exits with one block that only a preserved register holds, and one that only dead places point to.
#include <stdlib.h>
#include <unistd.h>

#define SITE __attribute__((noipa))
#ifdef __x86_64__
#define PRESERVED "r15"
#define PUT_IN_SCRATCH_VECTOR "movq %0, %%xmm15"
#else
#define PRESERVED "x28"
#define PUT_IN_SCRATCH_VECTOR "fmov d31, %0"
#endif

SITE static void *keep(void) { return malloc(7000); }

SITE static void lose(void) {
    void *volatile dead_stack[1024];
    void *block = malloc(5000);
    for (int i = 0; i < 1024; i++) dead_stack[i] = block;
    __asm__ volatile(PUT_IN_SCRATCH_VECTOR : : "r"(dead_stack[0]));
}

int main(void) {
    register void *kept __asm__(PRESERVED) = keep();
    __asm__ volatile("" : "+r"(kept));
    lose();
    __asm__ volatile("" : : "r"(kept));
    _exit(0);
}
