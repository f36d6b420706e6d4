//! Why the history cannot be read or written. Each message has the form "cause; remedy".

use rusqlite::ErrorCode;

/// The result of an operation on the history.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of an operation on the history.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    /// The file has a later format than this program reads.
    #[error("the history is in format {0}, which a later hookwire wrote; upgrade hookwire")]
    LaterFormat(i64),
    /// The file is damaged, or is no history.
    #[error("the history is damaged ({0}); move data/history/history.sqlite away to start anew")]
    Damaged(String),
    /// The disk has failed or is full, or the file is locked.
    #[error("the history's database failed ({0}); see to the room and permissions of data/history")]
    Storage(String),
    /// Events were deleted, but the room that they took has not been overwritten.
    #[error("the events are deleted, but traces may remain in the file ({0}); run this again")]
    NotOverwritten(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Storage(error.to_string()),
        }
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}
