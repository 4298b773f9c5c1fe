/* footprint FOLDER: after messages and one-sided operations between all pairs, with the window
 * still open, each rank copies its memory map to FOLDER/RANK.maps and lists its listeners'
 * address families and inodes in FOLDER/RANK.listeners. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "common.h"

static FILE *report(const char *folder, const char *kind) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.%s", folder, rank_in(MPI_COMM_WORLD), kind);
    return fopen(path, "w");
}

static void talk(MPI_Win window) {
    int ranks = size_of(MPI_COMM_WORLD), rank = rank_in(MPI_COMM_WORLD), seen;
    for (int step = 1; step < ranks; step++) {
        int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
        MPI_Sendrecv(&rank, 1, MPI_INT, to, 0, &seen, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        REQUIRE(seen == from);
        MPI_Win_lock(MPI_LOCK_SHARED, to, 0, window);
        MPI_Get(&seen, 1, MPI_INT, to, 0, 1, MPI_INT, window);
        MPI_Win_unlock(to, window);
        REQUIRE(seen == to);
    }
}

int main(int argc, char **argv) {
    MPI_Win window;
    MPI_Init(&argc, &argv);
    int exposed = rank_in(MPI_COMM_WORLD);
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    /* Ranks that dial each other at once hold a spare link for a few exchanges. */
    for (int round = 0; round < 100; round++) talk(window), usleep(2000);

    FILE *maps = fopen("/proc/self/maps", "r"), *copy = report(argv[1], "maps");
    for (int byte; (byte = getc(maps)) != EOF;) putc(byte, copy);
    FILE *listeners = report(argv[1], "listeners");
    for (int fd = 0; fd < 1024; fd++) {
        int listening, family;
        socklen_t size = sizeof(int);
        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) || !listening) continue;
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
        struct stat status;
        fstat(fd, &status);
        fprintf(listeners, "%s:%lu\n", family == AF_UNIX ? "unix" : "inet", (unsigned long)status.st_ino);
    }
    fclose(maps), fclose(copy), fclose(listeners);

    MPI_Win_free(&window);
    return MPI_Finalize();
}
