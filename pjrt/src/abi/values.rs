//! The types that cross the interface.

use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::{NonNull, null};

use crate::Attribute;

/// The start of nearly every structure.
#[repr(C)]
pub struct Header {
    size: usize,
    extensions: *const c_void,
}

impl Header {
    pub const fn of<T>() -> Header {
        Header { size: size_of::<T>(), extensions: null() }
    }

    pub const fn with_extensions(self, extensions: *const c_void) -> Header {
        Header { extensions, ..self }
    }
}

/// An object of the plugin's, which the caller keeps alive during the call.
#[repr(transparent)]
pub struct Handle<T>(NonNull<T>);

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: only the caller makes these.
        unsafe { self.0.as_ref() }
    }
}

/// Values of the caller's, whose count is passed apart.
#[repr(transparent)]
pub struct Uncounted<T>(*mut T);

impl<T> Uncounted<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn as_ptr(&self) -> *const T {
        self.0
    }

    /// # Safety
    /// The interface must promise so many values.
    pub unsafe fn first(&self, count: usize) -> &[T] {
        if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, count) } }
    }

    /// # Safety
    /// The interface must promise room for them.
    pub unsafe fn fill(&self, values: impl IntoIterator<Item = T>) {
        values.into_iter().enumerate().for_each(|(index, value)| unsafe { self.0.add(index).write(value) });
    }
}

/// Values of the caller's, with their count.
#[repr(C)]
pub struct Given<T> {
    values: Uncounted<T>,
    count: usize,
}

impl<T> Deref for Given<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: only the caller makes these.
        unsafe { self.values.first(self.count) }
    }
}

/// A pointer to something of the plugin's, for the caller to read. What it leads to must live as long as the object that was asked.
#[repr(transparent)]
pub struct Lent<T>(*const T);

// SAFETY: the plugin never reads through one, and never changes what it leads to.
unsafe impl<T> Send for Lent<T> {}
unsafe impl<T> Sync for Lent<T> {}

impl<T> Lent<T> {
    pub const NULL: Lent<T> = Lent(null());

    pub fn first_of(values: &[T]) -> Lent<T> {
        Lent(values.as_ptr())
    }
}

/// A [`Lent`] pointer with a count after it.
#[repr(C)]
pub struct List<T>(Lent<T>, usize);

impl<T> List<T> {
    pub fn of(values: &[T]) -> List<T> {
        List(Lent::first_of(values), values.len())
    }
}

impl List<u8> {
    pub fn text(text: &str) -> List<u8> {
        List::of(text.as_bytes())
    }
}

/// A [`Lent`] pointer with a count before it.
#[repr(C)]
pub struct CountFirst<T>(usize, Lent<T>);

impl<T> CountFirst<T> {
    pub fn of(values: &[T]) -> CountFirst<T> {
        CountFirst::new(values.len(), values)
    }

    pub fn new(count: usize, values: &[T]) -> CountFirst<T> {
        CountFirst(count, Lent::first_of(values))
    }
}

/// Two outputs. The first must be a pointer or end in one, so that there is no padding.
#[repr(C)]
pub struct Both<A, B>(pub A, pub B);

/// Strings of bytes, as a count, their addresses and their lengths.
#[repr(C)]
pub struct Strings(usize, Lent<Lent<u8>>, Lent<usize>);

/// What [`Strings`] point into.
pub struct StringTable {
    addresses: Vec<Lent<u8>>,
    lengths: Vec<usize>,
}

impl StringTable {
    pub fn of<'a>(strings: impl Iterator<Item = &'a [u8]>) -> StringTable {
        let (addresses, lengths) = strings.map(|string| (Lent::first_of(string), string.len())).unzip();
        StringTable { addresses, lengths }
    }

    /// The caller takes a null pointer for the lack of any.
    pub fn lent(&self) -> Strings {
        let addresses = if self.addresses.is_empty() { Lent::NULL } else { Lent::first_of(&self.addresses) };
        Strings(self.lengths.len(), addresses, Lent::first_of(&self.lengths))
    }
}

/// `PJRT_NamedValue_Type`, as far as it is used.
#[repr(i32)]
enum ValueKind {
    Int64 = 1,
    Int64List = 2,
    Float = 3,
}

/// `PJRT_NamedValue`. It borrows its name, and its list if it has one.
#[repr(C)]
pub struct NamedValue {
    header: Header,
    name: List<u8>,
    kind: i32,
    /// A number's bits, or the address of a list.
    value: u64,
    count: usize,
}

// SAFETY: as for `Lent`.
unsafe impl Send for NamedValue {}
unsafe impl Sync for NamedValue {}

impl NamedValue {
    pub fn of(name: &str, attribute: &Attribute) -> NamedValue {
        let (kind, value, count) = match attribute {
            Attribute::Integer(number) => (ValueKind::Int64, number.cast_unsigned(), 1),
            Attribute::Integers(numbers) => {
                (ValueKind::Int64List, numbers.as_ptr().expose_provenance() as u64, numbers.len())
            }
            Attribute::Float(number) => (ValueKind::Float, number.to_bits().into(), 1),
        };
        NamedValue { header: Header::of::<NamedValue>(), name: List::text(name), kind: kind as i32, value, count }
    }
}

/// An owner and its deleter, both idle: for an output that the caller expects to free, but that is only lent.
#[repr(C)]
pub struct NothingToFree(usize, extern "C" fn(usize));

impl NothingToFree {
    pub const NEW: NothingToFree = {
        extern "C" fn ignore(_: usize) {}
        NothingToFree(0, ignore)
    };
}
