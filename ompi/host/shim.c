#include "shim.h"

#include "ompi/runtime/mpiruntime.h"
#include "ompi/runtime/params.h"
#include "opal/mca/pmix/pmix.h"

#define ADDRESS_KEY "tagwire.address"

/* Exported, but declared in no header. opal_progress learns it only at the end of MPI_Init. */
extern bool ompi_mpi_yield_when_idle;

uint32_t tagwire_world_rank(void) { return OPAL_PROC_MY_NAME.vpid; }
bool tagwire_first_on_host(void) { return opal_process_info.my_local_rank <= 0; }
bool tagwire_yields_when_idle(void) { return ompi_mpi_yield_when_idle; }
bool tagwire_finalizing(void) { return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT; }

void tagwire_register_switch(const char *framework, const char *name, const char *help, bool *value) {
    mca_base_var_register("ompi", framework, "tagwire", name, help, MCA_BASE_VAR_TYPE_BOOL, NULL, 0,
                          MCA_BASE_VAR_FLAG_DWG, OPAL_INFO_LVL_5, MCA_BASE_VAR_SCOPE_READONLY, value);
}

int tagwire_publish(const uint8_t *bytes, size_t len) {
    int status;
    OPAL_MODEX_SEND_STRING(status, OPAL_PMIX_GLOBAL, ADDRESS_KEY, bytes, len);
    return status;
}

int tagwire_fetch(opal_process_name_t name, uint8_t **bytes, size_t *len) {
    int status;
    OPAL_MODEX_RECV_STRING(status, ADDRESS_KEY, &name, bytes, len);
    return status;
}

opal_process_name_t tagwire_name_of_rank(ompi_communicator_t *comm, int rank) {
    return ompi_comm_peer_lookup(comm, rank)->super.proc_name;
}

void tagwire_release(opal_object_t *object) { OBJ_RELEASE(object); }

void tagwire_request_construct(ompi_request_t *request) { OBJ_CONSTRUCT(request, ompi_request_t); }
void tagwire_request_complete(ompi_request_t *request) { ompi_request_complete(request, true); }
void tagwire_request_retire(ompi_request_t *request) { OMPI_REQUEST_FINI(request); }
ompi_message_t *tagwire_message_new(void) { return ompi_message_alloc(); }
void tagwire_message_free(ompi_message_t *message) { ompi_message_return(message); }
