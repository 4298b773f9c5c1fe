fn main() {
    // Open MPI unloads components at finalize, but thread-local destructors may run later.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
