//! The `tpuc` command. Its work is in the library, so that the Python package can offer the same one.

use std::process::ExitCode;

/// The compiler's searches make millions of small allocations, a fifth of its time with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // As one of the pool, this thread need not hand its work over and wait. If this fails, rayon tries again later.
    let _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
    tpuc::internal::command_line(std::env::args_os()).into()
}
