fn main() {
    // Hosts unload their plug-ins, but thread-local destructors may run later.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
