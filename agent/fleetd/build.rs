//! Has the linker lay the agent's code out by `text.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=text.ld");
    println!("cargo::rerun-if-env-changed=FLEET_LINK_MAP");
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if let Ok(map) = env::var("FLEET_LINK_MAP") {
        // For `tests/layout`, which writes the script, and sees only code that is in `.text`.
        println!("cargo::rustc-link-arg-bin=fleetd=-Wl,-Map={map}");
    } else if !flags.contains("-fuse-ld=") {
        // GNU ld and lld read the script. A linker of the builder's own choice may not.
        let folder = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
        println!("cargo::rustc-link-arg-bin=fleetd=-T{folder}/text.ld");
    }
}
