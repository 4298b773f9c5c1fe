/* Every rank sends 1 MiB to every other and checks what it gets. Rank 0 prints how many nodes MPI
 * sees. With the argument "spawn HOST", the ranks then do the same with a child on that host. */
#include "common.h"

enum { BYTES = 1 << 20 };
static unsigned char out[BYTES], in[BYTES];

static void all_pairs(MPI_Comm comm) {
    int rank = rank_in(comm), ranks = size_of(comm);
    for (int step = 1; step < ranks; step++) {
        int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
        for (int i = 0; i < BYTES; i++) out[i] = i % 251 + rank;
        MPI_Sendrecv(out, BYTES, MPI_BYTE, to, 0, in, BYTES, MPI_BYTE, from, 0, comm, MPI_STATUS_IGNORE);
        for (int i = 0; i < BYTES; i++) REQUIRE(in[i] == (unsigned char)(i % 251 + from));
    }
}

int main(int argc, char **argv) {
    MPI_Comm other, everyone;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    int child = other != MPI_COMM_NULL;
    if (!child) {
        all_pairs(MPI_COMM_WORLD);
        int nodes = rank_on_node() == 0;
        MPI_Allreduce(MPI_IN_PLACE, &nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank_in(MPI_COMM_WORLD) == 0) printf("nodes=%d\n", nodes);
    }
    if (argc == 3 && !strcmp(argv[1], "spawn")) {
        MPI_Info where;
        MPI_Info_create(&where);
        MPI_Info_set(where, "host", argv[2]);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, where, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
        MPI_Info_free(&where);
    }
    if (other != MPI_COMM_NULL) {
        MPI_Intercomm_merge(other, child, &everyone);
        all_pairs(everyone);
        MPI_Comm_free(&everyone);
        MPI_Comm_disconnect(&other);
    }
    return MPI_Finalize();
}
