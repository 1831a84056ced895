// Uses known amounts of CPU time in places that are hard to unwind, and in a child.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SITE __attribute__((noipa))

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define FOR_200_MS(repeats) \
    for (long end = cpu_ms() + 200; cpu_ms() < end;) \
        for (int i = 0; i < repeats; i++)

SITE static void in_handler(int signal) { FOR_200_MS(100000) __asm__ volatile("" : : "r"(signal)); }
SITE static void interrupted(void) { raise(SIGUSR1); }
SITE static void in_child(void) { FOR_200_MS(100000) __asm__ volatile(""); }
SITE static void in_malloc(void) { FOR_200_MS(1000) free(malloc(24)); }

SITE static void in_vdso(void) {
    struct timespec now;
    FOR_200_MS(1000) clock_gettime(CLOCK_MONOTONIC, &now);
}

SITE static void in_kernel(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/zero", O_RDONLY);
    FOR_200_MS(1) if (read(zeros, buffer, sizeof buffer) < 0) abort();
}

int main(void) {
    signal(SIGUSR1, in_handler);
    interrupted();
    if (fork() == 0) in_child(), _exit(0);
    wait(NULL);
    in_malloc();
    in_vdso();
    in_kernel();
}
