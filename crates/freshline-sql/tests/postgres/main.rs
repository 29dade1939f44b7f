//! The PostgreSQL back end, against real servers.

mod connections;
mod coverage;
mod epochs;
mod fixture;
mod install;
mod locks;
mod maintenance;
mod outbox;
mod polls;
mod privileges;
mod queries;
mod suite;
mod triggers;
mod upgrade;
