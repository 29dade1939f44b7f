//! The trait for what a cache can hold.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a cache can hold. A hit clones it, so put a large value in an `Arc`.
///
/// Serde is how a value is weighed, audited and shared between nodes. A struct or an enum that a loader computes
/// also needs `PartialEq` to be shared, which shows that serde gave it back unchanged.
pub trait Value: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}
