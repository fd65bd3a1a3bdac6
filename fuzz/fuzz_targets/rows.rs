#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| kinesis_fanout_fuzz::rows::check(bytes));
