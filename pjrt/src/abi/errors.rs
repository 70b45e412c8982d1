//! Errors and events. Every call finishes before it returns, so an event is always ready and never holds an error.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::values::{Handle, List};
use crate::error::{Code, Error, Result};

/// `PJRT_Error`. Newer callers use the methods that it begins with, and older ones the functions of the table.
#[repr(C)]
pub struct PjrtError {
    methods: &'static Methods,
    error: Error,
}

#[repr(C)]
struct Methods {
    size: usize,
    size_of_a_failure: usize,
    extensions: usize,
    destroy: extern "C" fn(Option<Box<PjrtError>>),
    message: extern "C" fn(&PjrtError, &mut *const u8, &mut usize),
    code: extern "C" fn(&PjrtError) -> Code,
    visit_payloads: extern "C" fn(&PjrtError, usize, usize),
}

static METHODS: Methods = {
    extern "C" fn destroy(_: Option<Box<PjrtError>>) {}
    extern "C" fn message(failure: &PjrtError, text: &mut *const u8, length: &mut usize) {
        (*text, *length) = (failure.error.message.as_ptr(), failure.error.message.len());
    }
    extern "C" fn code(failure: &PjrtError) -> Code {
        failure.error.code
    }
    extern "C" fn visit_payloads(_: &PjrtError, _: usize, _: usize) {}
    let (size, size_of_a_failure) = (size_of::<Methods>(), size_of::<PjrtError>());
    Methods { size, size_of_a_failure, extensions: 0, destroy, message, code, visit_payloads }
};

/// Runs the body of a C function, and turns a panic into an error, as none may unwind into the caller.
pub fn guarded(work: impl FnOnce() -> Result<()>) -> Option<Box<PjrtError>> {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Code::Internal.because(format!("tpuc panicked, which is a bug: {}", cause.unwrap_or_default())))
    });
    outcome.err().map(|error| Box::new(PjrtError { methods: &METHODS, error }))
}

/// All are ready from the start, so one stands for them all.
pub struct Event(#[expect(dead_code, reason = "it gives the event an address")] u8);

pub static READY: &Event = &Event(0);

entry! {
    fn destroy(_failure: Option<Box<PjrtError>>) -> () {
        Ok(())
    }

    fn message(failure: Handle<PjrtError>) -> List<u8> {
        Ok(List::text(&failure.error.message))
    }

    fn code(failure: Handle<PjrtError>) -> Code {
        Ok(failure.error.code)
    }

    fn nothing_to_do() -> () {
        Ok(())
    }

    /// A context would only pass data to custom calls.
    fn no_context() -> usize {
        Ok(0)
    }

    fn unimplemented() -> () {
        Err(Code::Unimplemented.because("tpuc's devices do not support this part of PJRT"))
    }

    fn is_ready(_event: Handle<Event>) -> bool {
        Ok(true)
    }

    fn on_ready(_event: Handle<Event>, callback: extern "C" fn(Option<Box<PjrtError>>, *mut c_void), context: *mut c_void) -> () {
        callback(None, context);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let failure = guarded(|| panic!("lost")).unwrap();
        assert_eq!(
            (failure.error.code, &*failure.error.message),
            (Code::Internal, "tpuc panicked, which is a bug: lost")
        );
    }
}
