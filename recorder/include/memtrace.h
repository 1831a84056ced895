/* Shows memtrace the blocks that it cannot hook, as when the allocator is stripped, inlined everywhere or the program's own.
 *
 *     p = my_alloc(size);                 MEMTRACE_ALLOC(p, size);
 *     MEMTRACE_FREE(p);                   my_free(p);
 *     MEMTRACE_RESIZE_BEGIN(old);         p = my_realloc(old, size);         MEMTRACE_RESIZE_END(p, size);
 *
 * Report an allocation after it and a free before it, outside the allocator's own locks. A null pointer is ignored;
 * for MEMTRACE_RESIZE_END it means that the resize failed and the old block lives on.
 *
 * Unless the program is being recorded, each macro is one load and one branch. Nothing needs to be linked. It works in
 * C99 and C++ with GCC and Clang, and does nothing on systems other than Linux on x86-64 or aarch64.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef MEMTRACE_H
#define MEMTRACE_H

#define MEMTRACE_ALLOC(block, size) MEMTRACE_REPORT_(1, block, size)
#define MEMTRACE_FREE(block) MEMTRACE_REPORT_(2, block, 0)
#define MEMTRACE_RESIZE_BEGIN(old_block) MEMTRACE_REPORT_(3, old_block, 0)
#define MEMTRACE_RESIZE_END(new_block, size) MEMTRACE_REPORT_(4, new_block, size)

#if !defined(__linux__) || !(defined(__x86_64__) || defined(__aarch64__)) || !defined(__GNUC__)
#define MEMTRACE_REPORT_(message, block, size) ((void)sizeof(block), (void)sizeof(size))
#else

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* A macro and not a function, so that no frame of this file appears in stacks. */
#define MEMTRACE_REPORT_(message, block, size)                                               \
    do {                                                                                     \
        if (__builtin_expect(!__atomic_load_n(&memtrace_state_.is_off, __ATOMIC_RELAXED), 0)) \
            memtrace_target_()(message, (uintptr_t)(block), (uint64_t)(size));               \
    } while (0)

#ifdef __cplusplus
extern "C" {
#endif

/* Names that end in an underscore are private. */
typedef void memtrace_function_(uint64_t message, uint64_t address, uint64_t size);

struct memtrace_shared_ {
    /* Nobody is recording, or will be. */
    int is_off;
    int is_libc_ready;
    /* The function that takes reports, once it is known. */
    memtrace_function_ *target;
    uint64_t token;
    /* The process that last sent a hello. A forked child inherits its parent's, and so sends its own. */
    uint64_t announced_pid;
    /* A sockaddr_un: AF_UNIX, then an abstract name. */
    char address[28];
};

/* These are weak, so that all files of a program share one of each. */
__attribute__((weak, visibility("hidden"))) struct memtrace_shared_ memtrace_state_;
__attribute__((weak, visibility("hidden"))) __thread int memtrace_is_sending_;

/* These have other names, so that they clash with no declaration, and are weak, so that they add no dependency. */
extern char **memtrace_environ_ __asm__("environ");
extern void *memtrace_dlsym_(void *, const char *) __asm__("dlsym") __attribute__((weak));
extern int memtrace_backtrace_(int (*)(void *, void *), void *) __asm__("_Unwind_Backtrace") __attribute__((weak));
extern void *memtrace_find_function_(uintptr_t) __asm__("_Unwind_FindEnclosingFunction") __attribute__((weak));
extern uintptr_t memtrace_return_address_(void *) __asm__("_Unwind_GetIP") __attribute__((weak));

/* Unlike libc's wrappers, this leaves errno alone and is no cancellation point. */
static inline long memtrace_syscall_(long number, long first, long second, long third, long fourth, long fifth,
                                     long sixth) {
#ifdef __x86_64__
#define MEMTRACE_NUMBER_(x86_64, aarch64) x86_64
    long result;
    register long r10 __asm__("r10") = fourth, r8 __asm__("r8") = fifth, r9 __asm__("r9") = sixth;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "0"(number), "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "cc", "memory");
    return result;
#else
#define MEMTRACE_NUMBER_(x86_64, aarch64) aarch64
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third, x3 __asm__("x3") = fourth, x4 __asm__("x4") = fifth;
    register long x5 __asm__("x5") = sixth;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "cc", "memory");
    return x0;
#endif
}

/* A static libc allocates while it sets up the very tables that the unwinder would read. */
__attribute__((constructor(101))) static void memtrace_note_start_(void) { memtrace_state_.is_libc_ready = 1; }

/* Six words of header (token, message, process id, thread id, address, size), then return addresses or a path. */
struct memtrace_datagram_ {
    long length;
    uint64_t words[6 + 256];
};

static inline int memtrace_add_frame_(void *context, void *state) {
    struct memtrace_datagram_ *datagram = (struct memtrace_datagram_ *)state;
    datagram->words[datagram->length++] = memtrace_return_address_(context);
    return datagram->length < 6 + 256 ? 0 /* _URC_NO_REASON */ : 5 /* _URC_END_OF_STACK */;
}

/* No descriptor is kept, since the program may close or reuse it. */
static inline void memtrace_send_datagram_(const uint64_t *words, long bytes) {
    long socket = memtrace_syscall_(MEMTRACE_NUMBER_(41, 198) /* socket */, 1 /* AF_UNIX */,
                                    2 | 02000000 /* SOCK_DGRAM, CLOEXEC */, 0, 0, 0, 0);
    long sent = socket;
    if (socket >= 0) {
        do sent = memtrace_syscall_(MEMTRACE_NUMBER_(44, 206) /* sendto */, socket, (long)words, bytes, 0,
                                    (long)memtrace_state_.address, 28);
        while (sent == -4 /* EINTR */);
        memtrace_syscall_(MEMTRACE_NUMBER_(3, 57) /* close */, socket, 0, 0, 0, 0, 0);
    }
    /* The recorder has ended. */
    if (sent == -111 /* ECONNREFUSED */) __atomic_store_n(&memtrace_state_.is_off, 1, __ATOMIC_RELAXED);
}

/* Sends a report from a program without the preload library. "Reports from the program" in memtrace's docs/format.md
 * has the layout. */
__attribute__((noinline, unused)) static void memtrace_send_(uint64_t message, uint64_t address, uint64_t size) {
    struct memtrace_datagram_ datagram;
    uint64_t *words = datagram.words, announced_pid, pid;
    /* The unwinder may allocate. */
    if (memtrace_is_sending_) return;
    memtrace_is_sending_ = 1;
    pid = (uint64_t)memtrace_syscall_(MEMTRACE_NUMBER_(39, 172) /* getpid */, 0, 0, 0, 0, 0, 0);
    /* Pairs with the release store below, so that no thread's report overtakes the hello. */
    announced_pid = __atomic_load_n(&memtrace_state_.announced_pid, __ATOMIC_ACQUIRE);
    words[0] = memtrace_state_.token;
    words[2] = pid;
    words[3] = (uint64_t)memtrace_syscall_(MEMTRACE_NUMBER_(186, 178) /* gettid */, 0, 0, 0, 0, 0, 0);
    if (announced_pid != pid) {
        long length = memtrace_syscall_(MEMTRACE_NUMBER_(267, 78) /* readlinkat */, -100 /* AT_FDCWD */,
                                        (long)"/proc/self/exe", (long)(words + 6), 256 * 8, 0, 0);
        words[1] = 5 /* hello */;
        words[4] = getauxval(AT_ENTRY);
        words[5] = announced_pid;
        memtrace_send_datagram_(words, 6 * 8 + (length > 0 ? length : 0));
        __atomic_store_n(&memtrace_state_.announced_pid, pid, __ATOMIC_RELEASE);
    }
    /* The first frame is this function's, and is overwritten by the size. */
    datagram.length = 5;
    /* In early constructors and late destructors, a static program's unwinder knows no code, and would abort. */
    if ((message == 1 /* allocated */ || message == 4 /* resized */) && memtrace_state_.is_libc_ready &&
        memtrace_backtrace_ && memtrace_find_function_((uintptr_t)memtrace_send_ + 1))
        memtrace_backtrace_(memtrace_add_frame_, &datagram);
    words[1] = message;
    words[4] = address;
    words[5] = size;
    memtrace_send_datagram_(words, (datagram.length > 6 ? datagram.length : 6) * 8);
    memtrace_is_sending_ = 0;
}

static inline void memtrace_ignore_(uint64_t message, uint64_t address, uint64_t size) {
    (void)message, (void)address, (void)size;
}

/* Chooses where reports go: to the preload library, to the socket, or nowhere. */
__attribute__((noinline, unused)) static memtrace_function_ *memtrace_target_(void) {
    /* Pairs with the release store below, which publishes the address and the token. */
    memtrace_function_ *target = __atomic_load_n(&memtrace_state_.target, __ATOMIC_ACQUIRE);
    const char *session_info;
    if (target) return target;
    /* The loader allocates before libc has its environment, and dlsym allocates when it fails. */
    if (!memtrace_environ_ || memtrace_is_sending_) return memtrace_ignore_;
    session_info = getenv("MEMTRACE_RECORDING");
    if (!session_info || strlen(session_info) < 33) {
        __atomic_store_n(&memtrace_state_.is_off, 1, __ATOMIC_RELAXED);
        return memtrace_ignore_;
    }
    if (memtrace_dlsym_ && getauxval(AT_BASE)) {
        void *found;
        memtrace_is_sending_ = 1;
        found = memtrace_dlsym_(0, "memtrace_report_v1");
        memtrace_is_sending_ = 0;
        memcpy(&target, &found, sizeof target);
    }
    if (!target) {
        /* The variable starts with SOCKET:TOKEN, 16 hexadecimal digits each. */
        memcpy(memtrace_state_.address, "\1\0\0memtrace-", 12);
        memcpy(memtrace_state_.address + 12, session_info, 16);
        memtrace_state_.token = strtoull(session_info + 17, 0, 16);
        target = memtrace_send_;
    }
    __atomic_store_n(&memtrace_state_.target, target, __ATOMIC_RELEASE);
    return target;
}

#ifdef __cplusplus
}
#endif
#endif
#endif
