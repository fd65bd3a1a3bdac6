//! The real binary against the simulator.

mod account;
mod commands;
mod consume;
mod crashes;
mod decoding;
mod diagnosis;
mod doctor;
mod exactly_once;
mod exec_sink;
mod file_sink;
mod http_sink;
mod input;
mod isolation;
mod jq;
mod kcl;
mod kcl_properties;
mod keys;
mod memory;
mod operations;
mod partitions;
mod process;
mod range;
mod replay;
mod s3_sink;
mod soak;
mod usage;
