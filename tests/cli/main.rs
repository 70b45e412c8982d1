//! The command line, run as a user runs it, and the library that it is built on.

mod check;
mod compile;
mod files;
mod library;
mod profile;
mod run;
mod slices;
mod support;
