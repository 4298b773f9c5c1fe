// ranks: 5
// skip: cm
/* Collectives whose ranks give different datatypes, with enough calls to move to shared memory. */
#include "check.h"

enum { MOST = 6000 };
static int sent[2 * 5 * MOST], got[2 * 5 * MOST];
static int stride;
static MPI_Datatype element;

static int value(int from, int index) { return 1000003 * from + index; }

static void prepare(int *buffer, int count) {
    for (int i = 0; i < count * stride; i++) got[i] = -1;
    for (int i = 0; i < count; i++) buffer[i * stride] = value(rank, i);
}

/* `count` elements from `at` on are those of `from`, and the gaps between them are untouched. */
static int came(int at, int count, int from, int first) {
    for (int i = 0; i < count; i++) {
        int *place = &got[(at + i) * stride];
        if (*place != value(from, first + i) || (stride == 2 && place[1] != -1)) return 0;
    }
    return 1;
}

static void move(int n, int root) {
    prepare(got, n);
    MPI_Bcast(got, n, element, root, WORLD);
    CHECK(came(0, n, root, 0));

    prepare(sent, n * ranks);
    MPI_Allgather(sent, n, element, got, n, element, WORLD);
    for (int r = 0; r < ranks; r++) CHECK(came(r * n, n, r, 0));

    prepare(got, n * ranks);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, got, n, element, WORLD);
    for (int r = 0; r < ranks; r++) CHECK(came(r * n, n, r, rank * n));

    prepare(sent, n * ranks);
    MPI_Scatter(sent, n, element, got, n, element, root, WORLD);
    CHECK(came(0, n, root, rank * n));

    /* Uneven blocks, in reverse order on some ranks. */
    int counts[5], places[5];
    for (int r = 0; r < ranks; r++) counts[r] = n * r / 4, places[r] = n * (rank < 2 ? 4 - r : r);
    prepare(sent, n * ranks);
    MPI_Allgatherv(sent, counts[rank], element, got, counts, places, element, WORLD);
    for (int r = 0; r < ranks; r++) CHECK(came(places[r], counts[r], r, 0));

    prepare(sent, n * ranks);
    MPI_Gatherv(sent, counts[rank], element, got, counts, places, element, root, WORLD);
    for (int r = 0; r < ranks && rank == root; r++) CHECK(came(places[r], counts[r], r, 0));
}

/* Associative, and not commutative. */
static void keep_first(void *in, void *inout, int *count, MPI_Datatype *type) {
    (void)type;
    memcpy(inout, in, *count * sizeof(int));
}

static void reduce(int n, MPI_Op first) {
    for (int i = 0; i < n * ranks; i++) got[i] = sent[i] = value(rank, i);
    MPI_Reduce_scatter_block(MPI_IN_PLACE, got, n, MPI_INT, MPI_MAX, WORLD);
    for (int i = 0; i < n; i++) CHECK(got[i] == value(ranks - 1, rank * n + i));
    MPI_Allreduce(sent, got, n, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < n; i++) CHECK(got[i] == value(10, 5 * i));
    MPI_Allreduce(sent, got, n, MPI_INT, first, WORLD);
    for (int i = 0; i < n; i++) CHECK(got[i] == value(0, i));
}

/* A collective must not hold up a message that another rank needs in order to join it. */
static void with_a_message_pending(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Irecv(got, COUNT(got), MPI_INT, 1, 0, WORLD, &request);
    if (rank == 1) MPI_Ssend(sent, COUNT(sent), MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    stride = 1 + rank % 2;
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &element);
    MPI_Type_commit(&element);
    MPI_Datatype nothing;
    MPI_Type_contiguous(0, MPI_INT, &nothing);
    MPI_Type_commit(&nothing);
    MPI_Op first;
    MPI_Op_create(keep_first, 0, &first);

    const int counts[] = {1, 0, 7, 300, MOST};
    for (int round = 0; round < 10; round++) {
        move(counts[round % COUNT(counts)], round * 3 % ranks);
        reduce(counts[round % COUNT(counts)], first);
        MPI_Bcast(got, rank % 2, rank % 2 ? nothing : MPI_INT, 0, WORLD);
        with_a_message_pending();
    }

    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    CHECK(MPI_Allreduce(sent, got, 1, MPI_INT, rank ? MPI_SUM : MPI_MAX, copy) != MPI_SUCCESS);
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
