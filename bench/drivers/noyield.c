// MPICH calls sched_yield each time that it polls, and has no setting against that. Preloading
// this spares it the system call, which a rank with a core of its own does not need.
int sched_yield(void) { return 0; }
