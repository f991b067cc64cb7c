/* The emulated NCCL has no ncclCommShrink. This makes the smaller communicator afresh. */
#include <stdio.h>

typedef struct { char text[128]; } Id;
int ncclCommCount(void *comm, int *size);
int ncclCommUserRank(void *comm, int *rank);
int ncclCommInitRank(void **comm, int size, Id id, int rank);

int ncclCommShrink(void *parent, int *excluded, int count, void **comm, void *config, int flags) {
    static int made;
    int size, rank, before = 0;
    Id id = {0};
    ncclCommCount(parent, &size);
    ncclCommUserRank(parent, &rank);
    for (int i = 0; i < count; i++) before += excluded[i] < rank;
    snprintf(id.text, sizeof id.text, "shrunk%d", ++made);
    return ncclCommInitRank(comm, size - count, id, rank - before);
}
