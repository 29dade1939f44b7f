//! Loaders that read other caches. Their values must depend on all that the inner values do.

mod parents;
mod scope;
mod spawns;

pub(crate) use parents::Parents;
pub(crate) use scope::{CacheId, Inherited, InnerRead, Notes, Scope, WaitGraph};
pub(crate) use spawns::Spawns;
