//! Makes Cargo rebuild the command when a template of `hookwire new` or a file of the web interface
//! changes.
//!
//! The command embeds those two folders whole, and Cargo would not notice a new file in either.

fn main() {
    println!("cargo:rerun-if-changed=templates");
    println!("cargo:rerun-if-changed=src/cli/ui/assets");
}
