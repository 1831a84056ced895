// Does one of the things that a stop of its threads could disturb, and fails if it has been disturbed.
#include "awkward/common.h"
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

enum { TIMEOUT_MS = 700, PART_BYTES = 1000 };

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *wait_for_signal(void *unused) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    long start = now_ms();
    CHECK(sigtimedwait(&set, NULL, &(struct timespec){0, TIMEOUT_MS * 1000000L}) == -1 && errno == EAGAIN);
    CHECK(now_ms() - start >= TIMEOUT_MS);
    return NULL;
}

static void *write_slowly(void *descriptor) {
    static char part[PART_BYTES];
    REPEAT(6) {
        usleep(TIMEOUT_MS * 1000 / 3);
        CHECK(write((long)descriptor, part, sizeof part) == sizeof part);
    }
    return NULL;
}

// Equal calls that each end early must not add up to a timeout. The last call has nothing to wait for.
static void timeouts(void) {
    int ends[2], epoll = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    char part[PART_BYTES];
    CHECK(pipe(ends) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) == 0);
    pthread_t waiter = start(wait_for_signal, NULL);
    start(write_slowly, (void *)(long)ends[1]);
    for (int parts = 0; parts < 7;) {
        long start = now_ms();
        int count = epoll_wait(epoll, &event, 1, TIMEOUT_MS);
        CHECK(count == 1 ? read(ends[0], part, sizeof part) > 0 : count == 0 && now_ms() - start >= TIMEOUT_MS);
        parts += count == 1 || parts == 6;
    }
    join(waiter);
}

static void whole_message(void) {
    int ends[2];
    char message[6 * PART_BYTES];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    start(write_slowly, (void *)(long)ends[1]);
    CHECK(recv(ends[0], message, sizeof message, MSG_WAITALL) == sizeof message);
    usleep(TIMEOUT_MS * 1000);
}

static void leave(int signal) { _exit(0); }

// Waits for a message that never comes.
static void idle_reader(void) {
    int ends[2];
    char message[PART_BYTES];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    signal(SIGALRM, leave);
    alarm(3);
    recv(ends[0], message, sizeof message, MSG_WAITALL);
    abort();
}

#ifdef __x86_64__
#include <sys/rseq.h>

// Spins in a restartable sequence. The kernel forgets the sequence only once the thread has left it.
static void restartable_sequence(void) {
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    CHECK(__rseq_size > 0);
    for (long end = now_ms() + 2 * TIMEOUT_MS; now_ms() < end;) {
        long turns = 1000000, is_protected = 1;
        __asm__ volatile(".pushsection .data\n .balign 32\n 0: .quad 0, 1f, 2f - 1f, 3f\n .popsection\n"
                         "lea 0b(%%rip), %%rax\n mov %%rax, %2\n"
                         "1: dec %0\n jnz 1b\n mov %2, %1\n"
                         "2: jmp 3f\n .long 0x53053053\n 3:"
                         : "+r"(turns), "+r"(is_protected), "+m"(area->rseq_cs) : : "rax", "cc");
        CHECK(is_protected);
    }
}
#endif

int main(int argc, char **argv) {
    KEEP(malloc(1));
    if (!strcmp(argv[1], "timeouts")) timeouts();
    if (!strcmp(argv[1], "idle")) idle_reader();
    if (!strcmp(argv[1], "message")) whole_message();
#ifdef __x86_64__
    if (!strcmp(argv[1], "rseq")) restartable_sequence();
#endif
}
