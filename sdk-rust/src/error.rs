//! The error and result types of handlers.

/// Any error. A handler that returns one has failed, and the operator's failure policy applies.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;
