//! Makes Cargo rebuild the command when a file that it embeds changes, and has it start quickly.

use std::env;

fn main() {
    // The command embeds these folders whole, and Cargo would not notice a new file in any.
    for folder in ["templates", "sdks", "src/cli/ui/assets"] {
        println!("cargo:rerun-if-changed={folder}");
    }

    // A coding agent starts the command for each event, and waits for it. At a fixed address, the
    // loader need not relocate some 80,000 pointers, which would take most of a hook's time. The
    // stack, the heap and the libraries still get random addresses. A packager whose rules require
    // a position-independent executable sets this variable.
    println!("cargo:rerun-if-env-changed=HOOKWIRE_BUILD_PIE");
    let is_target = |name, value| env::var(name).is_ok_and(|it| it == value);
    if is_target("CARGO_CFG_TARGET_OS", "linux")
        && is_target("CARGO_CFG_TARGET_ENV", "gnu")
        && env::var_os("HOOKWIRE_BUILD_PIE").is_none()
    {
        println!("cargo:rustc-link-arg-bins=-no-pie");
    }
}
