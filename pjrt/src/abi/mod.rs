//! PJRT's C interface, version 0.114.
//!
//! Each function takes one structure: a header, its inputs, and room for its outputs. [`entry!`] declares that from a signature,
//! and the types in `values` give the pointers their meaning. So the functions themselves are safe code.
//!
//! All of it rests on the caller keeping to the interface: a handle is one that the plugin made and that has not been destroyed,
//! and a pointer with a count leads to so many values. A newer caller's structures only have more fields at their ends.

/// Defines C functions from Rust ones, whose parameters and then whose result are the fields of the structure, in order.
macro_rules! entry {
    ($($(#[$meta:meta])* fn $name:ident($($input:ident: $type:ty),* $(,)?) -> $output:ty $body:block)*) => {$(
        $(#[$meta])*
        pub unsafe extern "C" fn $name(arguments: *mut std::ffi::c_void) -> Option<Box<crate::abi::errors::PjrtError>> {
            #[repr(C)]
            struct Arguments {
                header: crate::abi::values::Header,
                $($input: $type,)*
                output: $output,
            }
            fn body($($input: $type),*) -> crate::error::Result<$output> $body

            let arguments = arguments.cast::<Arguments>();
            // SAFETY: the caller passes this function's structure. The inputs are read once, and the outputs only written.
            crate::abi::errors::guarded(|| unsafe {
                (&raw mut (*arguments).output).write(body($((&raw const (*arguments).$input).read()),*)?);
                Ok(())
            })
        }
    )*};
}

mod buffers;
mod client;
mod devices;
mod elements;
mod errors;
mod executables;
mod table;
mod values;

pub use table::table;
