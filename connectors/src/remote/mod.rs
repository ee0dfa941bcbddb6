//! What connectors to servers share: threads for their I/O, patience in an outage, and a queue
//! that lets a sink write while its slot goes on.

#[cfg(any(feature = "avro", feature = "opensearch"))]
pub mod http;
mod outage;
mod queue;

use std::sync::LazyLock;

use millrace_runtime::{Error, Result};
use tokio::runtime::{Builder, Runtime};

pub use self::outage::{Outage, persist};
pub use self::queue::{Deliver, queued};

/// Where connectors run their futures. It starts with the first call.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().thread_name("connector").enable_all().build());
    RUNTIME.as_ref().map_err(no_thread)
}

/// Waits for `work`. Unlike tokio's function of this name, it may be called inside a runtime.
pub fn block_on<T: Send>(work: impl Future<Output = Result<T>> + Send) -> Result<T> {
    let runtime = runtime()?;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || runtime.block_on(work));
        thread.map_err(|cause| no_thread(&cause))?.join().map_err(Error::from_panic)?
    })
}

fn no_thread(cause: &std::io::Error) -> Error {
    Error::Unavailable(format!("cannot start a thread for a connector: {cause}"))
}

/// A URL without its user, password and query, to show in messages.
pub fn without_credentials(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let rest = rest.split_once('?').map_or(rest, |(before, _)| before);
    format!("{scheme}://{}", rest.rsplit_once('@').map_or(rest, |(_, after)| after))
}

/// An error with its causes, which clients often leave out of their own messages.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
