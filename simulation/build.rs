//! Links the program at a fixed address. Each seed starts it a dozen times, and relocating it each
//! time would take a tenth of the run.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo:rustc-link-arg-bins=-no-pie");
    }
}
