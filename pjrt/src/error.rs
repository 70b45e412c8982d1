//! What goes wrong, with the status by which PJRT knows it.

use tpuc::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Code {
    Cancelled = 1,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
}

#[derive(Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Code {
    pub fn because(self, message: impl ToString) -> Error {
        Error { code: self, message: message.to_string() }
    }
}

impl From<tpuc::Error> for Error {
    fn from(error: tpuc::Error) -> Error {
        let code = match error.kind() {
            ErrorKind::Cancelled => Code::Cancelled,
            ErrorKind::Input | ErrorKind::Usage => Code::InvalidArgument,
            _ => Code::Internal,
        };
        code.because(error)
    }
}
