// ranks: 3
/* Order, wildcards, the tag bound, probes, cancelling and empty messages. */
#include <limits.h>
#include <unistd.h>

#include "check.h"

enum { LONGEST = 5 << 18 }; /* past every eager limit */
static const int SIZES[] = {4, LONGEST, 100, 70000, 8, 9000};
static unsigned char out[LONGEST], in[LONGEST];

static void messages_keep_their_order(void) {
    enum { MESSAGES = 60 };
    int next[3] = {0};
    for (int i = 0; rank > 0 && i < MESSAGES; i++) {
        fill(out, SIZES[i % COUNT(SIZES)], i);
        MPI_Send(out, SIZES[i % COUNT(SIZES)], MPI_BYTE, 0, i % 2, WORLD);
    }
    for (int i = 0; rank == 0 && i < 2 * MESSAGES; i++) {
        MPI_Status status;
        MPI_Recv(in, LONGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int number = next[status.MPI_SOURCE]++, len = SIZES[number % COUNT(SIZES)];
        CHECK(describes(&status, status.MPI_SOURCE, number % 2, len) && holds(in, len, number));
    }
}

static void the_largest_tag_matches(void) {
    int *bound, found;
    MPI_Status status;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &found);
    CHECK(found && *bound == INT_MAX);
    for (int wild = 0; wild < 2; wild++) {
        MPI_Sendrecv(out, 1, MPI_BYTE, (rank + 1) % 3, INT_MAX, in, 1, MPI_BYTE, (rank + 2) % 3,
                     wild ? MPI_ANY_TAG : INT_MAX, WORLD, &status);
        CHECK(describes(&status, (rank + 2) % 3, INT_MAX, 1));
    }
}

/* Collectives use negative tags on the same communicator. */
static void a_wildcard_leaves_collectives_alone_and_can_be_cancelled(void) {
    MPI_Request wildcard, barrier;
    MPI_Status status;
    int untouched = 77, value = rank, cancelled;
    MPI_Irecv(&untouched, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &wildcard);
    MPI_Bcast(&value, 1, MPI_INT, 2, WORLD);
    MPI_Ibarrier(WORLD, &barrier);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    MPI_Cancel(&wildcard);
    MPI_Wait(&wildcard, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled && untouched == 77 && value == 2);
}

static void a_cancelled_receive_loses_no_message(void) {
    for (int round = 0; round < 300; round++) {
        int value = -1, cancelled;
        MPI_Request request;
        MPI_Status status;
        if (rank == 1) MPI_Ssend(&round, 1, MPI_INT, 0, 0, WORLD);
        if (rank != 0) continue;
        MPI_Irecv(&value, 1, MPI_INT, 1, 0, WORLD, &request);
        for (int i = 0, done; i < round % 20; i++) MPI_Request_get_status(request, &done, &status);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(!cancelled || value == -1);
        if (cancelled) MPI_Recv(&value, 1, MPI_INT, 1, 0, WORLD, &status);
        CHECK(value == round);
    }
}

static void probes_see_what_a_receive_would_take(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        MPI_Status status;
        MPI_Message message;
        MPI_Request request;
        int found, len = SIZES[i];
        fill(out, len, i);
        /* A probe that waits long also watches the sender. */
        if (rank == 2) usleep(i % 2 * 50000), MPI_Send(out, len, MPI_BYTE, 0, i, WORLD);
        if (rank != 0) continue;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(describes(&status, 2, i, len));
        MPI_Improbe(1, i, WORLD, &found, &message, &status);
        CHECK(!found);
        MPI_Mprobe(2, i, WORLD, &message, &status);
        CHECK(describes(&status, 2, i, len));
        MPI_Iprobe(2, i, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        if (i < COUNT(SIZES) / 2) {
            MPI_Mrecv(in, LONGEST, MPI_BYTE, &message, &status);
        } else {
            MPI_Imrecv(in, LONGEST, MPI_BYTE, &message, &request);
            MPI_Wait(&request, &status);
        }
        CHECK(message == MPI_MESSAGE_NULL && describes(&status, 2, i, len) && holds(in, len, i));
    }
}

static void empty_messages_match(void) {
    MPI_Datatype empty;
    MPI_Status status;
    MPI_Type_vector(0, 1, 2, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    for (int step = 0; step < 2; step++) {
        int to = (rank + step) % 3, from = (rank + 3 - step) % 3;
        MPI_Sendrecv(NULL, 0, MPI_INT, to, 1, NULL, 5, empty, from, 1, WORLD, &status);
        CHECK(describes(&status, from, 1, 0));
        MPI_Sendrecv(NULL, 5, empty, to, 2, in, 9, MPI_INT, from, 2, WORLD, &status);
        CHECK(describes(&status, from, 2, 0));
    }
    MPI_Type_free(&empty);
}

int main(void) {
    void (*const tests[])(void) = {
        messages_keep_their_order,
        the_largest_tag_matches,
        a_wildcard_leaves_collectives_alone_and_can_be_cancelled,
        a_cancelled_receive_loses_no_message,
        probes_see_what_a_receive_would_take,
        empty_messages_match,
    };
    start(MPI_THREAD_SINGLE);
    for (int i = 0; i < COUNT(tests); i++) {
        tests[i]();
        MPI_Barrier(WORLD);
    }
    return MPI_Finalize();
}
