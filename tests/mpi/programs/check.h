/* What the test programs share. A failed check ends the whole job. */
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define CHECK(condition)                                                                       \
    do {                                                                                       \
        if (!(condition)) {                                                                    \
            fprintf(stderr, "rank %d: %s:%d: %s\n", rank, __FILE__, __LINE__, #condition);     \
            MPI_Abort(WORLD, 1);                                                               \
        }                                                                                      \
    } while (0)

static int rank, ranks;

static inline void start(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(provided >= thread_level);
}

static inline unsigned char pattern(size_t at, int seed) {
    return (at * 31 + (at >> 8) * 7 + (at >> 16) + seed) % 251;
}

static inline void fill(unsigned char *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++) bytes[at] = pattern(at, seed);
}

static inline int holds(const unsigned char *bytes, size_t len, int seed) {
    for (size_t at = 0; at < len; at++)
        if (bytes[at] != pattern(at, seed)) return 0;
    return 1;
}

static inline int describes(const MPI_Status *status, int source, int tag, int len) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == len;
}

static inline int class_of(int error) {
    int class;
    MPI_Error_class(error, &class);
    return class;
}
