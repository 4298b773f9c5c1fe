/* close_one mtl|btl: uses both components, closes one as Open MPI would, and goes on with the other. */
#include "ompi_config.h"

#include <dlfcn.h>

#include "common.h"
#include "ompi/mca/mtl/base/base.h"
#include "opal/mca/btl/base/base.h"

static int closed_mtl(mca_mtl_base_module_t *module) { return OMPI_SUCCESS; }
static int closed_btl(mca_btl_base_module_t *module) { return OMPI_SUCCESS; }

static void close_mtl(void) {
    REQUIRE(ompi_mtl->mtl_finalize(ompi_mtl) == OMPI_SUCCESS);
    ompi_mtl->mtl_finalize = closed_mtl;
}

static void close_btl(void) {
    /* mpicc does not link the library that has it. */
    opal_list_t *btls = dlsym(RTLD_DEFAULT, "mca_btl_base_modules_initialized");
    mca_btl_base_selected_module_t *btl;
    int closed = 0;
    OPAL_LIST_FOREACH(btl, btls, mca_btl_base_selected_module_t) {
        if (strcmp(btl->btl_component->btl_version.mca_component_name, "tagwire")) continue;
        closed += btl->btl_module->btl_finalize(btl->btl_module) == OMPI_SUCCESS;
        btl->btl_module->btl_finalize = closed_btl;
    }
    REQUIRE(closed == 1);
}

static void swap_messages(int peer, int value) {
    int seen;
    MPI_Sendrecv(&value, 1, MPI_INT, peer, 0, &seen, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    REQUIRE(seen == value);
}

static void put_and_get(int peer, int value, MPI_Win window) {
    int seen;
    MPI_Put(&value, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_flush(peer, window);
    MPI_Get(&seen, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_flush(peer, window);
    REQUIRE(seen == value);
}

int main(int argc, char **argv) {
    MPI_Win window;
    MPI_Init(&argc, &argv);
    int exposed = 0, peer = 1 - rank_in(MPI_COMM_WORLD), keeps_btl = !strcmp(argv[1], "mtl");
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    swap_messages(peer, -1);
    put_and_get(peer, -1, window);

    if (keeps_btl) {
        close_mtl();
        for (int round = 0; round < 1000; round++) put_and_get(peer, round, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    if (!keeps_btl) {
        close_btl();
        for (int round = 0; round < 1000; round++) swap_messages(peer, round);
    }
    return MPI_Finalize();
}
