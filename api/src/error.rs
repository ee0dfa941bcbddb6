//! Errors of the job's own code.

/// Any error. One that a job's function returns ends the job, which keeps its checkpoint.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a job's own code, in which `?` works on any error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) use millrace_runtime::{Error as EngineError, Result as EngineResult};

/// Marks a failure that may pass, such as a service that is out of reach. A cluster then restarts
/// the job from its checkpoint, where any other error ends it.
pub fn transient(error: impl Into<Error>) -> Error {
    EngineError::Unavailable(to_engine(error.into()).to_string()).into()
}

/// A job's error as the engine's, with its causes in the message.
#[cold]
pub fn to_engine(error: Error) -> EngineError {
    match error.downcast() {
        Ok(error) => *error,
        Err(error) => {
            let causes =
                std::iter::successors(Some(&*error as &dyn std::error::Error), |e| e.source());
            EngineError::Value(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
        }
    }
}
