// Flow that is hard to follow. The first argument chooses the case; each does its work in `work`.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define SITE __attribute__((noipa))

static volatile int handled;
static ucontext_t outer, inner;
static int channel[2];

SITE void leaf(void) {}
SITE void after(void) {}
SITE void handler(int signal) { handled += signal > 0, leaf(); }
SITE void wake(int signal) { assert(write(channel[1], &signal, 1) == 1); }
SITE void crash(void) { *(volatile int *)0 = 1; }

SITE void coroutine(void) {
    for (;;) leaf(), swapcontext(&inner, &outer);
}

SITE void work(const char *mode) {
    static char block[1 << 22];
    struct timespec now;
    if (strcmp(mode, "signals") == 0) {
        for (int i = 0; i < 3; i++) raise(SIGUSR1);
        raise(SIGTRAP);
        raise(SIGWINCH);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
        assert(read(channel[0], block, 1) == 1);
        signal(SIGALRM, handler);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
        while (handled < 5) {}
    } else if (strcmp(mode, "coroutines") == 0) {
        for (int i = 0; i < 20; i++) swapcontext(&outer, &inner);
    } else if (strcmp(mode, "crash") == 0) {
        crash();
    } else if (strcmp(mode, "endless") == 0) {
        for (long i = 0; i < 100000000; i++) leaf();
    } else {
        for (int i = 0; i < 100; i++) leaf();
        char *place = block;
        size_t size = sizeof block;
        __asm__ volatile("rep stosb" : "+D"(place), "+c"(size) : "a"(1) : "memory");
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    }
    after();
}

static void *twice(void *mode) { return work(mode), work(mode), NULL; }

int main(int count, char **arguments) {
    static char stack[65536], alternate[65536];
    char *mode = count > 1 ? arguments[1] : "";
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER}, NULL);
    signal(SIGALRM, wake);
    assert(pipe(channel) == 0);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&inner, coroutine, 0);

    if (strcmp(mode, "threads") == 0) {
        pthread_t threads[3];
        int status;
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, twice, mode);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
        if (fork() == 0) work(mode), _exit(0);
        assert(wait(&status) > 0 && status == 0);
    } else if (strcmp(mode, "library") == 0) {
        double (*function)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "cbrt");
        assert(function(27) > 2 && function(8) > 1);
    } else if (strcmp(mode, "input") == 0) {
        for (setlinebuf(stdout); puts("ready"), getchar() != EOF;) work(mode);
    } else {
        work(mode);
    }
    puts("done");
}
