//! Connections to PostgreSQL, direct or through a pooler, and the settings under which they run.

pub(crate) mod address;
pub(crate) mod direct;
pub(crate) mod errors;
pub(crate) mod pool;
pub(crate) mod server;
pub(crate) mod session;
pub(crate) mod socket;
