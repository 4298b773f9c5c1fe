/* Open MPI's internal headers, and functions for what they offer only as macros or inline. */
#include "version.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/mtl/mtl.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/message/message.h"
#include "ompi/proc/proc.h"
#include "ompi/win/win.h"
#include "opal/class/opal_bitmap.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/datatype/opal_datatype_internal.h"
#include "opal/mca/btl/btl.h"
#include "opal/runtime/opal_progress.h"

/* Writes why this build cannot run in this Open MPI, if it cannot. `room` is 256 or more. */
bool tagwire_misfit(char *reason, size_t room);
/* The user's selections of MTLs and BTLs, or NULL. */
const char *tagwire_mtl_selection(void);
const char *tagwire_btl_selection(void);
/* The file that Open MPI loaded this library from. */
const char *tagwire_library_path(void);

uint32_t tagwire_world_rank(void);
bool tagwire_first_on_host(void);
bool tagwire_yields_when_idle(void);
bool tagwire_finalizing(void);
void tagwire_register_switch(const char *framework, const char *name, const char *help, bool *value);
/* Sets an MCA variable that the user has not. */
void tagwire_set_default(const char *name, const void *value, size_t size);

opal_process_name_t tagwire_name_of_rank(ompi_group_t *group, int rank);
bool tagwire_spans_hosts(ompi_communicator_t *comm);
int tagwire_first_rank_on_host(ompi_communicator_t *comm);
int tagwire_allgather(ompi_communicator_t *comm, void *entries, int entry_len);
ompi_osc_base_component_t *tagwire_osc_rdma(void);
opal_object_t *tagwire_new(opal_class_t *class);
void tagwire_release(opal_object_t *object);

void tagwire_request_construct(ompi_request_t *request);
void tagwire_request_complete(ompi_request_t *request);
void tagwire_request_retire(ompi_request_t *request);
ompi_message_t *tagwire_message_new(void);
void tagwire_message_free(ompi_message_t *message);
