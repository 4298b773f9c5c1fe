#include "shim.h"

#include <dlfcn.h>

#include "ompi/mca/mtl/base/base.h"
#include "ompi/mca/osc/base/base.h"
#include "ompi/runtime/mpiruntime.h"
#include "ompi/runtime/params.h"
#include "opal/mca/btl/base/base.h"

/* Not every release declares it in a header. opal_progress learns it only at the end of MPI_Init. */
extern bool ompi_mpi_yield_when_idle;

/* Open MPI 4.1 starts the BTLs before it has read this. */
const char *tagwire_mtl_selection(void) {
    const char *selection = ompi_mtl_base_framework.framework_selection;
    return selection ? selection : getenv("OMPI_MCA_mtl");
}

const char *tagwire_btl_selection(void) { return opal_btl_base_framework.framework_selection; }

const char *tagwire_library_path(void) {
    Dl_info place;
    return dladdr(tagwire_library_path, &place) ? place.dli_fname : NULL;
}

uint32_t tagwire_world_rank(void) { return OPAL_PROC_MY_NAME.vpid; }
bool tagwire_first_on_host(void) { return opal_process_info.my_local_rank <= 0; }
bool tagwire_yields_when_idle(void) { return ompi_mpi_yield_when_idle; }
bool tagwire_finalizing(void) { return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT; }

void tagwire_register_switch(const char *framework, const char *name, const char *help, bool *value) {
    mca_base_var_register("ompi", framework, "tagwire", name, help, MCA_BASE_VAR_TYPE_BOOL, NULL, 0,
                          MCA_BASE_VAR_FLAG_DWG, OPAL_INFO_LVL_5, MCA_BASE_VAR_SCOPE_READONLY, value);
}

void tagwire_set_default(const char *name, const void *value, size_t size) {
    int index;
    mca_base_var_source_t source;
    if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS &&
        mca_base_var_get_value(index, NULL, &source, NULL) == OPAL_SUCCESS && source == MCA_BASE_VAR_SOURCE_DEFAULT)
        mca_base_var_set_value(index, value, size, MCA_BASE_VAR_SOURCE_SET, NULL);
}

opal_process_name_t tagwire_name_of_rank(ompi_group_t *group, int rank) {
    return ompi_group_peer_lookup(group, rank)->super.proc_name;
}

bool tagwire_spans_hosts(ompi_communicator_t *comm) { return ompi_group_have_remote_peers(comm->c_local_group); }

int tagwire_first_rank_on_host(ompi_communicator_t *comm) {
    for (int rank = 0; rank < comm->c_my_rank; rank++) {
        /* Processes on this host always exist. */
        ompi_proc_t *proc = ompi_group_peer_lookup_existing(comm->c_local_group, rank);
        if (proc && OPAL_PROC_ON_LOCAL_NODE(proc->super.proc_flags)) return rank;
    }
    return comm->c_my_rank;
}

int tagwire_allgather(ompi_communicator_t *comm, void *entries, int entry_len) {
    return comm->c_coll->coll_allgather(MPI_IN_PLACE, 0, MPI_BYTE, entries, entry_len, MPI_BYTE, comm,
                                        comm->c_coll->coll_allgather_module);
}

ompi_osc_base_component_t *tagwire_osc_rdma(void) {
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        if (!strcmp(item->cli_component->mca_component_name, "rdma")) return (void *)item->cli_component;
    }
    return NULL;
}

opal_object_t *tagwire_new(opal_class_t *class) { return opal_obj_new(class); }
void tagwire_release(opal_object_t *object) { OBJ_RELEASE(object); }

void tagwire_request_construct(ompi_request_t *request) { OBJ_CONSTRUCT(request, ompi_request_t); }
void tagwire_request_complete(ompi_request_t *request) {
    /* Open MPI 4.1 marks it without releasing, so on Arm a waiter could read the status too early. */
    __atomic_thread_fence(__ATOMIC_RELEASE);
    ompi_request_complete(request, true);
}
void tagwire_request_retire(ompi_request_t *request) { OMPI_REQUEST_FINI(request); }

/* Not from Open MPI's free list, whose locking depends on the compiler that built it. */
ompi_message_t *tagwire_message_new(void) { return OBJ_NEW(ompi_message_t); }

void tagwire_message_free(ompi_message_t *message) {
    if (message->m_f_to_c_index != MPI_UNDEFINED)
        opal_pointer_array_set_item(&ompi_message_f_to_c_table, message->m_f_to_c_index, NULL);
    OBJ_RELEASE(message);
}
