//! The `hookwire` command.

/// Passing events on is mostly allocation, much of it freed on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    hookwire::cli::main()
}
