/* All that differs between Open MPI 4.1 and 5.0. version.c has the functions. */
#pragma once
#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/mtl/mtl.h"
#include "opal/mca/btl/btl.h"

#define TAGWIRE_SERIES (OMPI_MAJOR_VERSION * 100 + OMPI_MINOR_VERSION)
#if TAGWIRE_SERIES != 401 && TAGWIRE_SERIES != 500
#error "tagwire's components are for Open MPI 4.1 and 5.0"
#endif

enum {
#if TAGWIRE_SERIES == 500
    /* It is the same on every rank, unless pml/ob1 made the communicator from a session. */
    TAGWIRE_CONTEXT_ID_OFFSET = offsetof(ompi_communicator_t, c_index),
    TAGWIRE_CONTEXT_ID_FLAGS = OMPI_COMM_GLOBAL_INDEX,
    TAGWIRE_BTL_MINOR_VERSION = 3,
    TAGWIRE_COLL_MINOR_VERSION = 4,
    TAGWIRE_BTL_REMOTE_COMPLETION = MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION,
#else
    TAGWIRE_CONTEXT_ID_OFFSET = offsetof(ompi_communicator_t, c_contextid),
    TAGWIRE_CONTEXT_ID_FLAGS = 0,
    TAGWIRE_BTL_MINOR_VERSION = 1,
    TAGWIRE_COLL_MINOR_VERSION = 0,
    TAGWIRE_BTL_REMOTE_COMPLETION = 0,
#endif
};

/* The MTL's entry as this series declares it, and the function that it hands over to. */
#if TAGWIRE_SERIES == 500
mca_mtl_base_module_t *tagwire_mtl_init(bool progress_threads, bool mpi_threads, bool *takes_device_memory);
#else
mca_mtl_base_module_t *tagwire_mtl_init(bool progress_threads, bool mpi_threads);
#endif
extern mca_mtl_base_module_t *(*tagwire_mtl_start)(bool mpi_threads);

/* The modex. What tagwire_fetch returns is the caller's to free. */
int tagwire_publish(const uint8_t *bytes, size_t len);
int tagwire_fetch(opal_process_name_t name, uint8_t **bytes, size_t *len);

/* Gives an active message to its handler, and says whether it has one. */
bool tagwire_deliver(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag, void *bytes, size_t len);

/* The release that is running, which may be another of the series than the headers'. */
struct tagwire_version {
    int major, minor, patch;
};
struct tagwire_version tagwire_running_version(void);
bool tagwire_misreads_window_directories(void);

/* What this job has turned on that the components cannot serve, and how to turn it off; or NULL. */
const char *tagwire_obstacle(void);
