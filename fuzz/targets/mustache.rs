#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pcboot::parsers::mustache(bytes));
