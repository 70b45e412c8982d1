//! Any text, read as the MLIR of a Pallas kernel. What is accepted must compile and run, or be refused for a reason.

#![no_main]

#[path = "../../tests/pallas/running.rs"]
mod running;
#[path = "../../tests/pallas/wrapping.rs"]
mod wrapping;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(hlo) = wrapping::as_hlo(text) {
        running::check(&hlo);
    }
});
