//! The one library that Open MPI loads for all of tagwire's components.
