use std::process::ExitCode;

/// The compiler's searches make millions of small allocations, a fifth of its time with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    tpuc::internal::command_line(std::env::args_os()).into()
}
