/* Says "ready", then allocates or counts signals until its input ends, and says how it fared. */
#include "awkward/common.h"
#include <poll.h>
SITE(site_work)
static sigset_t counted;
static int received;

static void *wait_for_signals(void *unused) {
    for (int signal; sigwait(&counted, &signal) == 0;) dprintf(1, "signal %d number %d\n", signal, ++received);
    return NULL;
}

int main(int argc, char **argv) {
    sigaddset(&counted, SIGTERM);
    sigaddset(&counted, SIGINT);
    sigaddset(&counted, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &counted, NULL);
    start(wait_for_signals, NULL);
    say("ready\n");
    while (poll(&(struct pollfd){0, POLLIN}, 1, 10) == 0) REPEAT(1000) free(site_work(rand() % 1000));
    /* Many times what a ring holds. */
    REPEAT(500000) free(site_work(rand() % 1000));
    dprintf(1, "finished after %d signals\n", received);
    return 7;
}
