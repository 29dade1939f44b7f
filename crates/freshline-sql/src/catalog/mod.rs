//! What a database holds, in terms that both databases share: relations, and what their triggers log.

pub(crate) mod name;
pub(crate) mod relation;
pub(crate) mod schema;
pub(crate) mod spelling;
pub(crate) mod subscriber;
pub(crate) mod table;
pub(crate) mod watch;
