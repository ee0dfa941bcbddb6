//! Errors of the job's own code.

/// Any error. One that a job's function returns ends the job, which keeps its checkpoint.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a job's own code, in which `?` works on any error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) use millrace_runtime::{Error as EngineError, Result as EngineResult};

#[cold]
pub(crate) fn to_engine(error: Error) -> EngineError {
    match error.downcast() {
        Ok(error) => *error,
        Err(error) => {
            let causes =
                std::iter::successors(Some(&*error as &dyn std::error::Error), |e| e.source());
            EngineError::Value(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
        }
    }
}
