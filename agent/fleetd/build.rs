//! Has the linker lay the agent's code out by `text.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=text.ld");
    // GNU ld and lld read the script. A linker of the builder's own choice may not.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if !flags.contains("-fuse-ld=") {
        let folder = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
        println!("cargo::rustc-link-arg-bin=fleetd=-T{folder}/text.ld");
    }
}
