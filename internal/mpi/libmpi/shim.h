// MPI's constants are macros that cgo cannot always read, and waiting is cheaper
// in C. Buffers are char pointers, which cgo passes without scanning the Go
// object around them. Functions return an MPI error code, unless they cannot fail.
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

enum { LB_INT32, LB_INT64, LB_UINT32, LB_UINT64, LB_FLOAT, LB_DOUBLE };
enum { LB_SUM, LB_MIN, LB_MAX, LB_AND, LB_OR, LB_XOR };

// An lb_comm is an MPI_Comm. Where that is a pointer, cgo would check it in every call.
typedef intptr_t lb_comm;

// An lb_slot is the memory of up to two requests, which may outlive a call.
typedef struct {
    MPI_Request send, receive;
    uint64_t out[2], in[2];
    int done; // the result of the latest lb_test
} lb_slot;

void lb_save_handlers(void);
// lb_repair_handlers gives Go back its signals, and every other handler SA_ONSTACK.
// Unless only MPI has run since the save, it replaces no handler outside MPI's libraries.
void lb_repair_handlers(int only_mpi_ran);

int lb_init(void);
int lb_finalize(void);
lb_comm lb_world(void);
// lb_from_handle reports whether the handle is a communicator's.
int lb_from_handle(int handle, lb_comm *comm, int *inter);
int lb_to_handle(lb_comm comm);
int lb_max_tag(void);
void lb_place(lb_comm comm, int *rank, int *size);
int lb_same_ranks(lb_comm a, lb_comm b);
int lb_dup(lb_comm comm, int fatal, lb_comm *dup);
int lb_subset(lb_comm comm, int n, const int *ranks, int tag, lb_comm *subset);
int lb_free(lb_comm comm);
int lb_progress(lb_comm comm);
// lb_invalidate drops every cached registration of the pages from start to end.
void lb_invalidate(uintptr_t start, uintptr_t end);

// A null src means that the call is in place.
int lb_bcast(lb_comm comm, char *buf, int n, int root);
int lb_allgather(lb_comm comm, char *dst, char *src, int n);
int lb_allgatherv(lb_comm comm, char *buf, const int *counts, const int *offsets);
int lb_gather(lb_comm comm, char *dst, char *src, int n, int root);
int lb_scatter(lb_comm comm, char *dst, char *src, int n, int root); // in place with a null dst
int lb_alltoall(lb_comm comm, char *dst, char *src, int n);
int lb_allreduce(lb_comm comm, char *dst, char *src, int n, int type, int op);
int lb_reduce(lb_comm comm, char *dst, char *src, int n, int type, int op, int root);
int lb_reduce_scatter_block(lb_comm comm, char *dst, char *src, int n, int type, int op);
int lb_reduce_scatter(lb_comm comm, char *dst, char *src, const int *counts, int type, int op);

typedef struct {
    int peer, length;
    ptrdiff_t offset;
} lb_part;
int lb_exchange(lb_comm comm, char *dst, const lb_part *receives, int nreceives, char *src, const lb_part *sends, int nsends);

lb_slot *lb_new_slot(void);
int lb_send(lb_slot *slot, lb_comm comm, char *buf, int n, int to, int tag);
int lb_receive(lb_slot *slot, lb_comm comm, char *buf, int n, int from, int tag);
// lb_swap sends out and receives in, and goes on to lb_test.
int lb_swap(lb_slot *slot, lb_comm comm, int to, int to_tag, int from, int from_tag, int tries);
int lb_test(lb_slot *slot, int tries);
int lb_cancel_receive(lb_slot *slot);
void lb_abandon_send(lb_slot *slot);
