//! Generates bindings to one Open MPI, and compiles the C under `c/`.
//!
//! `MPICC` names its compiler wrapper, by default the one on `PATH`. `OMPI_INCLUDE` lists the
//! folders of its internal headers, if they were not installed with it.

use std::{env, error::Error, path::PathBuf, process::Command};

const INSTALL: &str = "on Debian: apt-get install libopenmpi-dev libclang-dev";

/// What the components use, besides the types that these refer to.
const ITEMS: &[&str] = &[
    "(tagwire|TAGWIRE)_.*",
    "mca_(mtl|btl|coll)_base_(component|module)_t",
    "mca_coll_base_module_t_class",
    "OMPI_COMM_INTER",
    "mca_bml_base_init",
    "mca_pml",
    "ompi_(win|osc_base_component|osc_base_module)_t",
    "ompi_datatype_get_single_predefined_type_from_args",
    "ompi_mpi_op_.*",
    "MPI_WIN_FLAVOR_.*",
    "mca_base_module_t",
    "mca_pml_base_bsend_request_(alloc_buf|free)",
    "ompi_(communicator|datatype|message|proc)_t",
    "ompi_(request_empty|request_functions|request_null|message_null|mpi_packed)",
    "OMPI_DATATYPE_FLAG_PREDEFINED",
    "opal_bitmap_set_bit",
    "opal_convertor_pack",
    "opal_datatype_basicDatatypes",
    "opal_progress_(register|unregister|yield_when_idle)",
    "dt_elem_desc",
    "(MCA_BASE_VERSION|MCA_BTL|CONVERTOR|OPAL_DATATYPE|MPI_ERR|MPI_ANY)_.*",
    "MPI_(SUCCESS|UNDEFINED)",
    "OMPI_(MAJOR|MINOR|RELEASE)_VERSION",
    "OPAL_(SUCCESS|ERR_.*)",
];

fn main() {
    if let Err(error) = build() {
        println!("cargo::error={error}");
    }
}

fn build() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rerun-if-env-changed=OMPI_INCLUDE");
    let includes = include_folders()?;
    let mut flags: Vec<String> = includes.iter().map(|at| format!("-I{}", at.display())).collect();
    if env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64" {
        // Open MPI's free lists use a 16-byte compare-and-swap.
        flags.push("-mcx16".into());
    }

    bindgen::builder()
        .header("c/shim.h")
        .clang_args(&flags)
        // Older clangs lack the type, and nothing that is bound uses it.
        .clang_arg("-D_Float16=short")
        .allowlist_item(ITEMS.join("|"))
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .prepend_enum_name(false)
        .generate_comments(false)
        .derive_debug(false)
        .formatter(bindgen::Formatter::None)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    let sources = ["c/fit.c", "c/shim.c", "c/version.c"];
    cc::Build::new().files(sources).flags(&flags).warnings(false).try_compile("tagwire_shim")?;

    for folder in mpicc("libdirs")? {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    // libmpi brings its own libopen-pal. Naming that would load a second one into another series.
    println!("cargo::rustc-link-lib=mpi");
    Ok(())
}

/// The public include folders, and the one under them that holds the internal headers.
fn include_folders() -> Result<Vec<PathBuf>, String> {
    if let Some(folders) = env::var_os("OMPI_INCLUDE") {
        return Ok(env::split_paths(&folders).collect());
    }
    let public = mpicc("incdirs")?;
    let internal = public
        .iter()
        .map(|folder| folder.join("openmpi"))
        .find(|folder| folder.join("ompi/mca/mtl/mtl.h").exists())
        .ok_or(format!(
            "this Open MPI has no internal headers under {public:?}; \
             use `tagwire build --source`, or install them ({INSTALL})"
        ))?;
    println!("cargo::rerun-if-changed={}", internal.join("opal_config.h").display());
    Ok([public, vec![internal]].concat())
}

fn mpicc(question: &str) -> Result<Vec<PathBuf>, String> {
    let program = env::var_os("MPICC").unwrap_or("mpicc".into());
    match Command::new(&program).arg(format!("--showme:{question}")).output() {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).split_whitespace().map(Into::into).collect())
        }
        Ok(_) => Err(format!("{} is not Open MPI's ({INSTALL})", program.display())),
        Err(error) => Err(format!("cannot run {}: {error} ({INSTALL})", program.display())),
    }
}
