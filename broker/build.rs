//! The templates are embedded whole, so a change to any of them needs a new build.

fn main() {
    println!("cargo:rerun-if-changed=templates");
}
