//! Every integration test, in one binary, because each binary takes long to link.

mod binary;
mod library;
mod services;
mod support;
