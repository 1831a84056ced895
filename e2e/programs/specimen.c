/* A little of everything that a trace can hold, for the files that each release keeps. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

FRAME static long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
FRAME static void *keep(size_t size) { return memset(malloc(size), 1, size); }
FRAME static void *churn(void *unused) {
    for (int i = 0; i < 500; i++) free(realloc(keep(100), 5000));
    for (volatile long i = 0; i < 20000000; i++) continue;
    return unused;
}

int main(void) {
    pthread_t thread;
    memset(mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 2 << 20);
    pthread_create(&thread, NULL, churn, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) _exit(!keep(700));
    wait(NULL);
    for (int i = 0; i < 5; i++) keep(30000), usleep(5000);
    return fib(8) != 21;
}
