//go:build mpi

package main

/*
#include <signal.h>
#include <stddef.h>

static volatile sig_atomic_t caught;
static void catch(int number) { caught = number; }
static void handle(int number) { signal(number, catch); }
static int raised(int number) { raise(number); return caught; }

// unfit returns a signal whose handler would run on a goroutine's stack, or 0.
static int unfit(void) {
    for (int i = 1; i < NSIG; i++) {
        struct sigaction a;
        if (sigaction(i, NULL, &a) == 0 && a.sa_handler != SIG_DFL && a.sa_handler != SIG_IGN && !(a.sa_flags & SA_ONSTACK)) return i;
    }
    return 0;
}
*/
import "C"

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// handleInC gives SIGUSR2 a handler that lacks SA_ONSTACK.
func handleInC() { C.handle(C.SIGUSR2) }

func checkHandledInC() { want("the signal that C caught", int(C.raised(C.SIGUSR2)), C.SIGUSR2) }

// checkSignals shows that a busy rank survives SIGUSR1, and that Go still gets it and its faults.
func checkSignals() {
	want("a signal that is handled without SA_ONSTACK", int(C.unfit()), 0)
	notices := make(chan os.Signal, 1)
	signal.Notify(notices, syscall.SIGUSR1)
	defer signal.Stop(notices)
	for range 20 {
		must(0, syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGUSR1))
		<-notices
	}
	defer func() { _ = recover().(runtime.Error) }()
	*map[int]*int{}[0] = 1
}
