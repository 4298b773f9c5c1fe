//! Generates bindings to the Open MPI whose `mpicc` is on `PATH`, and compiles the shim.

use std::{env, error::Error, path::PathBuf, process::Command};

const INSTALL: &str = "on Debian: apt-get install libopenmpi-dev libclang-dev";

/// What the components use, besides the types that these refer to.
const ITEMS: &[&str] = &[
    "tagwire_.*",
    "mca_(mtl|btl|coll)_base_(component|module)_t",
    "mca_coll_base_module_t_class",
    "OMPI_COMM_INTER",
    "mca_btl_base_active_message_trigger",
    "mca_pml",
    "ompi_(win|osc_base_component|osc_base_module)_t",
    "ompi_datatype_get_single_predefined_type_from_args",
    "ompi_mpi_op_.*",
    "MPI_WIN_FLAVOR_.*",
    "mca_base_module_t",
    "mca_pml_base_bsend_request_(alloc_buf|free)",
    "ompi_(communicator|datatype|message|proc)_t",
    "ompi_(request_empty|request_null|message_null|mpi_packed)",
    "OMPI_DATATYPE_FLAG_PREDEFINED",
    "opal_bitmap_set_bit",
    "opal_convertor_pack",
    "opal_datatype_basicDatatypes",
    "opal_progress(_register|_unregister|_yield_when_idle)?",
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
    println!("cargo::rerun-if-changed=shim.c");
    println!("cargo::rerun-if-changed=shim.h");
    let includes = include_folders()?;
    let mut flags: Vec<String> = includes.iter().map(|at| format!("-I{}", at.display())).collect();
    if env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64" {
        // Open MPI's free lists use a 16-byte compare-and-swap.
        flags.push("-mcx16".into());
    }

    bindgen::builder()
        .header("shim.h")
        .clang_args(&flags)
        .allowlist_item(ITEMS.join("|"))
        .default_macro_constant_type(bindgen::MacroTypeVariation::Signed)
        .prepend_enum_name(false)
        .generate_comments(false)
        .derive_debug(false)
        .formatter(bindgen::Formatter::None)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;
    cc::Build::new().file("shim.c").flags(&flags).warnings(false).try_compile("tagwire_shim")?;

    for folder in mpicc("libdirs")? {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    println!("cargo::rustc-link-lib=mpi");
    println!("cargo::rustc-link-lib=open-pal");
    Ok(())
}

/// The public include folders, and the one under them that holds the internal headers.
fn include_folders() -> Result<Vec<PathBuf>, String> {
    let public = mpicc("incdirs")?;
    let internal = public
        .iter()
        .map(|folder| folder.join("openmpi"))
        .find(|folder| folder.join("ompi/mca/mtl/mtl.h").exists())
        .ok_or(format!(
            "the Open MPI on PATH has no internal headers under {public:?}; \
             use one configured with --with-devel-headers ({INSTALL})"
        ))?;
    println!("cargo::rerun-if-changed={}", internal.join("opal_config.h").display());
    Ok([public, vec![internal]].concat())
}

fn mpicc(question: &str) -> Result<Vec<PathBuf>, String> {
    match Command::new("mpicc").arg(format!("--showme:{question}")).output() {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).split_whitespace().map(Into::into).collect())
        }
        Ok(_) => Err(format!("the mpicc on PATH is not Open MPI's ({INSTALL})")),
        Err(error) => Err(format!("cannot run mpicc: {error} ({INSTALL})")),
    }
}
