// MPI's constants are macros that cgo cannot always read, and waiting is cheaper
// in C. Buffers are char pointers, which cgo passes without scanning the Go
// object around them. Every function returns an MPI error code.
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

enum { LB_INT32, LB_INT64, LB_UINT32, LB_UINT64, LB_FLOAT, LB_DOUBLE };
enum { LB_SUM, LB_MIN, LB_MAX, LB_AND, LB_OR, LB_XOR };

// An lb_slot is the memory of up to two requests, which may outlive a call.
typedef struct {
    MPI_Request send, receive;
    uint64_t out[2], in[2];
    int done; // the verdict of the latest lb_test
} lb_slot;

int lb_init(void);
int lb_finalize(void);
MPI_Comm lb_world(void);
MPI_Comm lb_null(void);
MPI_Comm lb_from_handle(int handle);
int lb_to_handle(MPI_Comm comm);
int lb_max_tag(void);
int lb_dup(MPI_Comm comm, int fatal, MPI_Comm *dup);
int lb_subset(MPI_Comm comm, int n, const int *ranks, int tag, MPI_Comm *subset);

// A null src means that the call is in place.
int lb_bcast(MPI_Comm comm, char *buf, int n, int root);
int lb_allgather(MPI_Comm comm, char *dst, char *src, int n);
int lb_allgatherv(MPI_Comm comm, char *buf, const int *counts, const int *offsets);
int lb_gather(MPI_Comm comm, char *dst, char *src, int n, int root);
int lb_scatter(MPI_Comm comm, char *dst, char *src, int n, int root); // in place with a null dst
int lb_alltoall(MPI_Comm comm, char *dst, char *src, int n);
int lb_allreduce(MPI_Comm comm, char *dst, char *src, int n, int type, int op);
int lb_reduce(MPI_Comm comm, char *dst, char *src, int n, int type, int op, int root);
int lb_reduce_scatter_block(MPI_Comm comm, char *dst, char *src, int n, int type, int op);
int lb_reduce_scatter(MPI_Comm comm, char *dst, char *src, const int *counts, int type, int op);

typedef struct {
    int peer, length;
    ptrdiff_t offset;
} lb_part;
int lb_exchange(MPI_Comm comm, char *dst, const lb_part *receives, int nreceives, char *src, const lb_part *sends, int nsends);

lb_slot *lb_new_slot(void);
int lb_send(lb_slot *slot, MPI_Comm comm, char *buf, int n, int to, int tag);
int lb_receive(lb_slot *slot, MPI_Comm comm, char *buf, int n, int from, int tag);
// lb_swap sends out and receives in, and goes on to lb_test.
int lb_swap(lb_slot *slot, MPI_Comm comm, int to, int to_tag, int from, int from_tag, int tries);
int lb_test(lb_slot *slot, int tries);
int lb_cancel_receive(lb_slot *slot);
