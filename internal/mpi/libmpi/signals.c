//go:build mpi

// MPI installs signal handlers as if the program were C. One that lacks SA_ONSTACK
// overruns a goroutine's stack. One that replaces Go's takes away its panics and
// os/signal, or chains to it with one argument of three, as MPICH's for SIGUSR1 does.
#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction saved[NSIG]; // guarded by lock

static int is_handler(const struct sigaction *a) { return a->sa_handler != SIG_DFL && a->sa_handler != SIG_IGN; }

static int in_mpi_library(const struct sigaction *a) {
    static const char *const names[] = {"/libmpi", "/libopen-pal", "/libucs", "/libfabric", "/libpsm", "/libinfinipath"};
    Dl_info place;
    if (!is_handler(a) || !dladdr((void *)a->sa_handler, &place)) return 0;
    const char *file = strrchr(place.dli_fname, '/');
    for (size_t i = 0; file && i < sizeof names / sizeof *names; i++)
        if (strncmp(file, names[i], strlen(names[i])) == 0) return 1;
    return 0;
}

// goes_back reports whether MPI must give up its action for a signal.
static int goes_back(int number, const struct sigaction *a) {
    switch (number) {
    case SIGSEGV: case SIGBUS: case SIGFPE: case SIGILL: case SIGABRT: case SIGURG: // the runtime's
        return 1;
    case SIGHUP: case SIGINT: case SIGQUIT: case SIGTERM: case SIGUSR1: case SIGUSR2: // the program's
        return a->sa_handler != SIG_IGN && !(a->sa_flags & SA_ONSTACK);
    default: // MPI may depend on a timer or on I/O
        return 0;
    }
}

void lb_save_handlers(void) {
    pthread_mutex_lock(&lock);
    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &saved[number]);
    pthread_mutex_unlock(&lock);
}

void lb_repair_handlers(int only_mpi_ran) {
    pthread_mutex_lock(&lock);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction a;
        if (sigaction(number, NULL, &a) != 0) continue;
        int restore = is_handler(&saved[number]) && goes_back(number, &a) && (only_mpi_ran || in_mpi_library(&a));
        if (restore) a = saved[number];
        if (restore || (is_handler(&a) && !(a.sa_flags & SA_ONSTACK))) {
            a.sa_flags |= SA_ONSTACK;
            sigaction(number, &a, NULL);
        }
    }
    pthread_mutex_unlock(&lock);
}
