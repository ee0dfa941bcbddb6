//! From a query to a job.
//!
//! [`bind`] makes a logical plan, [`optimize`] applies some of DataFusion's rules, [`lower`] chooses
//! streaming operators, the [`stream`] plan is pruned, and [`emit`] adds it to the runtime's graph.

mod bind;
mod emit;
mod explain;
mod extension;
mod functions;
mod job;
mod lower;
mod optimize;
mod stream;
mod windows;

pub(crate) use self::bind::Binder;
pub use self::emit::Selected;
pub(crate) use self::job::JobBuilder;
pub use self::job::{Job, Results};
use self::lower::is_ranking;
