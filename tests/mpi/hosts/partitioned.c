/* MPI 4's calls in Open MPI 5.0: sessions that start and end the components, then partitioned sends. */
#include "../programs/check.h"

enum { PARTS = 4, PART = 5000 };

int main(void) {
    for (int round = 0; round < 2; round++) {
        MPI_Session session;
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Session_finalize(&session);
    }
    start(MPI_THREAD_SINGLE);
    static unsigned char bytes[PARTS * PART];
    MPI_Request request;
    if (rank == 0) MPI_Psend_init(bytes, PARTS, PART, MPI_BYTE, 1, 0, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(bytes, PARTS, PART, MPI_BYTE, 0, 0, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&request);
        if (rank == 0) fill(bytes, sizeof bytes, round);
        for (int part = PARTS; rank == 0 && part--;) MPI_Pready(part, request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(holds(bytes, sizeof bytes, round));
    }
    MPI_Request_free(&request);
    MPI_Finalize();
}
