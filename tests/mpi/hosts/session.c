/* Collectives on a communicator from an MPI session, whose number differs between the ranks. */
#include "../programs/check.h"

static MPI_Comm from(MPI_Session session, const char *set) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, set, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    return comm;
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Comm alone = rank == 0 ? from(session, "mpi://SELF") : MPI_COMM_NULL;
    MPI_Comm all = from(session, "mpi://WORLD");
    int sum = rank + 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, all);
    CHECK(sum == ranks * (ranks + 1) / 2);
    MPI_Comm_free(&all);
    if (rank == 0) MPI_Comm_free(&alone);
    MPI_Session_finalize(&session);
    MPI_Finalize();
}
