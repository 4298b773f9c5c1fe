//! Whether the components take part in a job.

use std::{
    env,
    ffi::{CStr, c_char, c_int},
    io::{self, Write},
    sync::OnceLock,
};

use crate::{report, sys};

/// Every component's first step, when Open MPI has only loaded the library. It touches no struct
/// of Open MPI's before it knows that their layouts are those that it was built for.
///
/// # Safety
/// Open MPI calls it, to register a component.
pub unsafe extern "C" fn register() -> c_int {
    static FITS: OnceLock<bool> = OnceLock::new();
    let fits = FITS.get_or_init(|| {
        let mut reason = [0; 256];
        // SAFETY: the buffer is as long as stated, and the path is a string or null.
        let (reason, path) = unsafe {
            if !sys::tagwire_misfit(reason.as_mut_ptr(), reason.len()) {
                return true;
            }
            (text(reason.as_ptr()), text(sys::tagwire_library_path()))
        };
        if env::var_os("OMPI_COMM_WORLD_LOCAL_RANK").is_none_or(|rank| rank == "0") {
            let line = format!(
                "tagwire: {path} is not used: it was {reason}. Start the job with `tagwire mpirun`, \
                 or run `tagwire install` again, or `tagwire uninstall`\n"
            );
            _ = io::stderr().write_all(line.as_bytes());
        }
        false
    });
    if *fits { sys::OPAL_SUCCESS } else { sys::OPAL_ERR_NOT_AVAILABLE }
}

/// Whether the MTL and the BTL offer themselves: when the user has selected either, or has
/// installed them in their own folder. A job that they cannot serve ends here if it selected them.
///
/// # Safety
/// Called in `MPI_Init`, while Open MPI selects components.
pub unsafe fn is_wanted() -> bool {
    // SAFETY: the caller's promise; each function returns a string or null.
    unsafe {
        let selections = [text(sys::tagwire_mtl_selection()), text(sys::tagwire_btl_selection())];
        let selected = selections.iter().any(|selection| names_tagwire(selection));
        if !selected && !text(sys::tagwire_library_path()).contains("/.openmpi/components/") {
            return false;
        }
        let obstacle = text(sys::tagwire_obstacle());
        if !obstacle.is_empty() && selected {
            report::fail_start(obstacle);
        }
        if !obstacle.is_empty() && sys::tagwire_first_on_host() {
            report::report(format_args!("not used: {obstacle}"));
        }
        obstacle.is_empty()
    }
}

fn names_tagwire(selection: &str) -> bool {
    !selection.starts_with('^') && selection.split(',').any(|name| name == "tagwire")
}

/// Null is the empty text.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller passes a C string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
