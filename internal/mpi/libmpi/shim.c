//go:build mpi

#include "shim.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define TRY(call) do { int code = (call); if (code != MPI_SUCCESS) return code; } while (0)

int lb_init(void) { return MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0}); }

// Since 4.1 MPICH takes leave of its launcher in an atexit handler, for want of
// which Hydra kills the slower ranks. Go's exit runs no such handler.
int lb_finalize(void) {
    TRY(MPI_Finalize());
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40100000
    extern void __cxa_finalize(void *);
    __cxa_finalize(NULL);
#endif
    return MPI_SUCCESS;
}

lb_comm lb_world(void) { return (lb_comm)MPI_COMM_WORLD; }

int lb_from_handle(int handle, lb_comm *comm, int *inter) {
    MPI_Comm found = MPI_Comm_f2c(handle);
    *comm = (lb_comm)found;
    return found && found != MPI_COMM_NULL && MPI_Comm_test_inter(found, inter) == MPI_SUCCESS;
}

int lb_to_handle(lb_comm comm) { return MPI_Comm_c2f((MPI_Comm)comm); }

int lb_max_tag(void) {
    int *bound, found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &found);
    return found ? *bound : 32767; // the least that the standard allows
}

void lb_place(lb_comm comm, int *rank, int *size) {
    MPI_Comm_rank((MPI_Comm)comm, rank);
    MPI_Comm_size((MPI_Comm)comm, size);
}

int lb_same_ranks(lb_comm a, lb_comm b) {
    int result;
    return MPI_Comm_compare((MPI_Comm)a, (MPI_Comm)b, &result) == MPI_SUCCESS && (result == MPI_IDENT || result == MPI_CONGRUENT);
}

int lb_dup(lb_comm comm, int fatal, lb_comm *dup) {
    MPI_Comm made;
    TRY(MPI_Comm_dup((MPI_Comm)comm, &made));
    *dup = (lb_comm)made;
    return MPI_Comm_set_errhandler(made, fatal ? MPI_ERRORS_ARE_FATAL : MPI_ERRORS_RETURN);
}

int lb_subset(lb_comm comm, int n, const int *ranks, int tag, lb_comm *subset) {
    MPI_Comm made;
    MPI_Group all, some;
    TRY(MPI_Comm_group((MPI_Comm)comm, &all));
    int result = MPI_Group_incl(all, n, ranks, &some);
    MPI_Group_free(&all);
    TRY(result);
    result = MPI_Comm_create_group((MPI_Comm)comm, some, tag, &made);
    MPI_Group_free(&some);
    TRY(result);
    *subset = (lb_comm)made;
    return MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
}

int lb_free(lb_comm comm) { return MPI_Comm_free(&(MPI_Comm){(MPI_Comm)comm}); }

int lb_progress(lb_comm comm) {
    int found;
    return MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, (MPI_Comm)comm, &found, MPI_STATUS_IGNORE);
}

// A hook on munmap invalidates the range before it asks the kernel, or another thread
// could map it in between. Linux then refuses an unaligned address, and the pages stay.
// That address also keeps Open MPI from reporting that a buffer in use has been freed.
void lb_invalidate(uintptr_t start, uintptr_t end) {
#ifdef __linux__
    uintptr_t offsets = getpagesize() - 1, first = (start & ~offsets) + 1, last = (end - 1) | offsets;
    munmap((void *)first, last - first + 1);
#endif
}

static void *or_in_place(char *buf) { return buf ? buf : MPI_IN_PLACE; }

static MPI_Datatype datatype(int type) {
    return (MPI_Datatype[]){MPI_INT32_T, MPI_INT64_T, MPI_UINT32_T, MPI_UINT64_T, MPI_FLOAT, MPI_DOUBLE}[type];
}

static MPI_Op operator(int op) { return (MPI_Op[]){MPI_SUM, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR}[op]; }

int lb_bcast(lb_comm comm, char *buf, int n, int root) { return MPI_Bcast(buf, n, MPI_BYTE, root, (MPI_Comm)comm); }

int lb_allgather(lb_comm comm, char *dst, char *src, int n) {
    return MPI_Allgather(or_in_place(src), n, MPI_BYTE, dst, n, MPI_BYTE, (MPI_Comm)comm);
}

int lb_allgatherv(lb_comm comm, char *buf, const int *counts, const int *offsets) {
    return MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, buf, counts, offsets, MPI_BYTE, (MPI_Comm)comm);
}

int lb_gather(lb_comm comm, char *dst, char *src, int n, int root) {
    return MPI_Gather(or_in_place(src), n, MPI_BYTE, dst, n, MPI_BYTE, root, (MPI_Comm)comm);
}

int lb_scatter(lb_comm comm, char *dst, char *src, int n, int root) {
    return MPI_Scatter(src, n, MPI_BYTE, or_in_place(dst), n, MPI_BYTE, root, (MPI_Comm)comm);
}

int lb_alltoall(lb_comm comm, char *dst, char *src, int n) {
    return MPI_Alltoall(or_in_place(src), n, MPI_BYTE, dst, n, MPI_BYTE, (MPI_Comm)comm);
}

int lb_allreduce(lb_comm comm, char *dst, char *src, int n, int type, int op) {
    return MPI_Allreduce(or_in_place(src), dst, n, datatype(type), operator(op), (MPI_Comm)comm);
}

int lb_reduce(lb_comm comm, char *dst, char *src, int n, int type, int op, int root) {
    return MPI_Reduce(or_in_place(src), dst, n, datatype(type), operator(op), root, (MPI_Comm)comm);
}

int lb_reduce_scatter_block(lb_comm comm, char *dst, char *src, int n, int type, int op) {
    return MPI_Reduce_scatter_block(src, dst, n, datatype(type), operator(op), (MPI_Comm)comm);
}

int lb_reduce_scatter(lb_comm comm, char *dst, char *src, const int *counts, int type, int op) {
    return MPI_Reduce_scatter(src, dst, counts, datatype(type), operator(op), (MPI_Comm)comm);
}

int lb_exchange(lb_comm comm, char *dst, const lb_part *receives, int nreceives, char *src, const lb_part *sends, int nsends) {
    int n = 0, code = MPI_SUCCESS;
    MPI_Request *requests = malloc((1 + nreceives + nsends) * sizeof *requests);
    if (!requests) return MPI_ERR_NO_MEM;
    for (const lb_part *p = receives; p < receives + nreceives && code == MPI_SUCCESS; p++) {
        code = MPI_Irecv(dst + p->offset, p->length, MPI_BYTE, p->peer, 0, (MPI_Comm)comm, &requests[n]);
        n += code == MPI_SUCCESS;
    }
    int posted = n, i = 0;
    for (const lb_part *p = sends; p < sends + nsends && code == MPI_SUCCESS; p++)
        code = MPI_Isend(src + p->offset, p->length, MPI_BYTE, p->peer, 0, (MPI_Comm)comm, &requests[n++]);
    for (; i < n && code == MPI_SUCCESS; i++) code = MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    for (; i < posted; i++) { // after an error, or MPI would write dst later
        MPI_Cancel(&requests[i]);
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    free(requests);
    return code;
}

lb_slot *lb_new_slot(void) {
    lb_slot *slot = malloc(sizeof *slot);
    if (!slot) abort(); // as Go does when it runs out of memory
    slot->send = slot->receive = MPI_REQUEST_NULL;
    return slot;
}

int lb_send(lb_slot *slot, lb_comm comm, char *buf, int n, int to, int tag) {
    return MPI_Isend(buf, n, MPI_BYTE, to, tag, (MPI_Comm)comm, &slot->send);
}

int lb_receive(lb_slot *slot, lb_comm comm, char *buf, int n, int from, int tag) {
    return MPI_Irecv(buf, n, MPI_BYTE, from, tag, (MPI_Comm)comm, &slot->receive);
}

int lb_swap(lb_slot *slot, lb_comm comm, int to, int to_tag, int from, int from_tag, int tries) {
    if (from >= 0) TRY(lb_receive(slot, comm, (char *)slot->in, sizeof slot->in, from, from_tag));
    TRY(lb_send(slot, comm, (char *)slot->out, sizeof slot->out, to, to_tag));
    return lb_test(slot, tries);
}

int lb_test(lb_slot *slot, int tries) {
    for (slot->done = 0; !slot->done && tries > 0; tries--) {
        TRY(MPI_Test(&slot->receive, &slot->done, MPI_STATUS_IGNORE));
        if (slot->done) TRY(MPI_Test(&slot->send, &slot->done, MPI_STATUS_IGNORE));
    }
    return MPI_SUCCESS;
}

int lb_cancel_receive(lb_slot *slot) { return slot->receive == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_Cancel(&slot->receive); }

void lb_abandon_send(lb_slot *slot) {
    MPI_Request_free(&slot->send);
    slot->send = MPI_REQUEST_NULL;
}
