//! The real binary against the simulator.

mod commands;
mod consume;
mod crashes;
mod decoding;
mod doctor;
mod file_sink;
mod http_sink;
mod soak;
mod usage;
