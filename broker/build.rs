//! Makes Cargo rebuild the command when a template of `hookwire new` changes.
//!
//! The command embeds the whole `templates` folder, and Cargo would not notice a new file in it.

fn main() {
    println!("cargo:rerun-if-changed=templates");
}
