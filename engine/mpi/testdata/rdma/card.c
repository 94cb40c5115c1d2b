//go:build mpi

// A stand-in for an RDMA card, behind UCX's own registration cache and memory
// hooks. A pipe holds on to the pages of a region as a card would, and every
// buffer that reaches MPI is compared with what those pages hold.
#define _GNU_SOURCE
#include "card.h"

#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

#define NEED(ok) do { if (!(ok)) { perror(#ok); exit(1); } } while (0)

enum { PIPE_BYTES = 1 << 20 };

typedef struct {
    ucs_rcache_region_t base;
    int pipe[2];
} region;

static ucs_rcache_t *cache;
static _Atomic long stale, registrations, pinned;

static size_t length_of(ucs_rcache_region_t *r) { return r->super.end - r->super.start; }

static void open_pipe(int ends[2]) { NEED(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES) > 0); }

static ucs_status_t pin(void *context, ucs_rcache_t *rcache, void *arg, ucs_rcache_region_t *base, uint16_t flags) {
    struct iovec pages = {(void *)base->super.start, length_of(base)};
    for (size_t i = 0; i < pages.iov_len; i += getpagesize()) // or the pipe might hold the page of zeros
        __atomic_fetch_or((volatile char *)pages.iov_base + i, 0, __ATOMIC_SEQ_CST);
    open_pipe(((region *)base)->pipe);
    NEED(vmsplice(((region *)base)->pipe[1], &pages, 1, SPLICE_F_NONBLOCK) == pages.iov_len);
    registrations++;
    pinned += pages.iov_len;
    return UCS_OK;
}

static void unpin(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *base) {
    close(((region *)base)->pipe[0]);
    close(((region *)base)->pipe[1]);
    pinned -= length_of(base);
}

static void merge(void *context, ucs_rcache_t *rcache, void *arg, ucs_rcache_region_t *base) {}

static void describe(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *base, char *text, size_t n) { *text = 0; }

void card_open(void) {
    static const ucs_rcache_ops_t ops = {.mem_reg = pin, .mem_dereg = unpin, .merge = merge, .dump_region = describe};
    ucs_rcache_params_t params = {0};
    ucs_rcache_set_default_params(&params);
    params.region_struct_size = sizeof(region);
    params.ucm_events = UCM_EVENT_VM_UNMAPPED;
    params.flags = UCS_RCACHE_FLAG_NEED_LRU_LOCK;
    params.ops = &ops;
    NEED(ucs_rcache_create(&params, "card", NULL, &cache) == UCS_OK);
}

static region *look_up(const void *buf, size_t n) {
    ucs_rcache_region_t *r;
    NEED(ucs_rcache_get(cache, (void *)buf, n, getpagesize(), PROT_READ | PROT_WRITE, NULL, &r) == UCS_OK);
    return (region *)r;
}

card_counts card_count(void) {
    // The cache lets go of invalid regions only when it next registers one.
    char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ucs_rcache_region_put(cache, &look_up(page, 1)->base);
    munmap(page, 1);
    return (card_counts){stale, --registrations, pinned};
}

static void inspect(const void *buf, int count, MPI_Datatype type) {
    int size, copy[2];
    PMPI_Type_size(type, &size);
    size_t n = (size_t)count * size;
    if (!cache || !buf || buf == MPI_IN_PLACE || n < CARD_MIN_BYTES) return;
    region *r = look_up(buf, n);
    size_t length = length_of(&r->base);
    char *seen = malloc(length);
    open_pipe(copy);
    NEED(tee(r->pipe[0], copy[1], length, 0) == length && read(copy[0], seen, length) == length);
    stale += memcmp(seen + ((uintptr_t)buf - r->base.super.start), buf, n) != 0;
    close(copy[0]);
    close(copy[1]);
    free(seen);
    ucs_rcache_region_put(cache, &r->base);
}

static int rank_in(MPI_Comm comm) {
    int rank;
    PMPI_Comm_rank(comm, &rank);
    return rank;
}

#define MOVE(name, parameters, arguments, inspections) \
    int MPI_##name parameters { inspections; return PMPI_##name arguments; }
#define BLOCKS const void *src, int m, MPI_Datatype s, void *dst, int n, MPI_Datatype t
#define BOTH(n) inspect(src, n, t); inspect(dst, n, t)
#define ROOTED(of_all, of_root) inspect(of_all, n, t); if (rank_in(c) == root) inspect(of_root, n, t)

MOVE(Bcast, (void *buf, int n, MPI_Datatype t, int root, MPI_Comm c), (buf, n, t, root, c), inspect(buf, n, t))
MOVE(Allgather, (BLOCKS, MPI_Comm c), (src, m, s, dst, n, t, c), BOTH(n))
MOVE(Alltoall, (BLOCKS, MPI_Comm c), (src, m, s, dst, n, t, c), BOTH(n))
MOVE(Gather, (BLOCKS, int root, MPI_Comm c), (src, m, s, dst, n, t, root, c), ROOTED(src, dst))
MOVE(Scatter, (BLOCKS, int root, MPI_Comm c), (src, m, s, dst, n, t, root, c), ROOTED(dst, src))
MOVE(Allgatherv, (const void *src, int m, MPI_Datatype s, void *dst, const int *ns, const int *offsets, MPI_Datatype t, MPI_Comm c),
     (src, m, s, dst, ns, offsets, t, c), inspect(dst, *ns, t))
MOVE(Allreduce, (const void *src, void *dst, int n, MPI_Datatype t, MPI_Op op, MPI_Comm c), (src, dst, n, t, op, c), BOTH(n))
MOVE(Reduce, (const void *src, void *dst, int n, MPI_Datatype t, MPI_Op op, int root, MPI_Comm c), (src, dst, n, t, op, root, c), ROOTED(src, dst))
MOVE(Reduce_scatter_block, (const void *src, void *dst, int n, MPI_Datatype t, MPI_Op op, MPI_Comm c), (src, dst, n, t, op, c), BOTH(n))
MOVE(Reduce_scatter, (const void *src, void *dst, const int *ns, MPI_Datatype t, MPI_Op op, MPI_Comm c), (src, dst, ns, t, op, c), BOTH(*ns))
MOVE(Isend, (const void *buf, int n, MPI_Datatype t, int to, int tag, MPI_Comm c, MPI_Request *r), (buf, n, t, to, tag, c, r), inspect(buf, n, t))
MOVE(Irecv, (void *buf, int n, MPI_Datatype t, int from, int tag, MPI_Comm c, MPI_Request *r), (buf, n, t, from, tag, c, r), inspect(buf, n, t))
