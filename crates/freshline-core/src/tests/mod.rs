//! Tests that need the crate's insides: thread interleavings, and parsers under arbitrary input.

mod interleavings;
mod parsers;
