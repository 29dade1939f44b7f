//! Whole nodes in front of real PostgreSQL servers.

mod failures;
mod fixture;
mod keys;
mod overloads;
mod reads;
mod replicas;
mod settle;
#[path = "../setup/mod.rs"]
mod setup;
mod sharing;
mod transactions;
