// ranks: 3
/* Ranks are those of the communicator: reordered, across an intercommunicator, spawned, connected. */
#include "check.h"

/* Everyone greets every rank of the remote group, and learns each sender's rank from the status. */
static void greet(MPI_Comm comm) {
    int inter, me, others, seen = 0;
    MPI_Request requests[8];
    MPI_Comm_test_inter(comm, &inter);
    MPI_Comm_rank(comm, &me);
    (inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &others);
    for (int i = 0; i < others; i++) MPI_Issend(&me, 1, MPI_INT, i, 3, comm, &requests[i]);
    for (int i = 0, sender; i < others; i++) {
        MPI_Status status;
        MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, 3, comm, &status);
        CHECK(status.MPI_SOURCE == sender);
        seen |= 1 << sender;
    }
    MPI_Waitall(others, requests, MPI_STATUSES_IGNORE);
    CHECK(seen == (1 << others) - 1);
}

static void across_jobs(MPI_Comm family, int is_parent) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm merged, connected;
    greet(family);
    MPI_Intercomm_merge(family, !is_parent, &merged);
    greet(merged);
    if (is_parent && rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, merged);
    (is_parent ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, WORLD, &connected);
    greet(connected);
    MPI_Comm_disconnect(&connected);
    if (is_parent && rank == 0) MPI_Close_port(port);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&family);
}

int main(int argc, char **argv) {
    MPI_Comm family, reversed, side, bridge;
    (void)argc;
    start(MPI_THREAD_SINGLE);
    MPI_Comm_get_parent(&family);
    int is_parent = family == MPI_COMM_NULL;
    if (is_parent) {
        MPI_Comm_split(WORLD, 0, -rank, &reversed);
        greet(reversed);
        MPI_Comm_split(WORLD, rank > 0, rank, &side);
        MPI_Intercomm_create(side, 0, WORLD, rank == 0, 0, &bridge);
        greet(bridge);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &family, MPI_ERRCODES_IGNORE);
    }
    across_jobs(family, is_parent);
    return MPI_Finalize();
}
