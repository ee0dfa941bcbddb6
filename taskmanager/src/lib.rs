//! The task manager: offers slots to a job manager, and runs jobs' programs as child processes.
//!
//! It knows no operator and sees no row. It caches artifacts, starts and stops a `process` when
//! told to, forwards its `output`, and reports how it ended. It keeps nothing that matters: when
//! its connection ends it kills its workers and registers afresh.

mod output;
mod process;
mod session;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::cluster::artifacts::ArtifactStore;
use millrace_runtime::cluster::{self, JobManagers, Tls, Token};
use millrace_runtime::{IoContext, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How to run a task manager.
pub struct Config {
    /// Where to register.
    pub job_managers: JobManagers,
    /// The cluster's token.
    pub token: Token,
    /// For every connection, the workers' included.
    pub tls: Tls,
    /// How many subtasks may run here, over all jobs.
    pub slots: u32,
    /// Holds cached artifacts and the workers' local state.
    pub data_folder: PathBuf,
    /// How other hosts reach this one; by default, the address that faces the job manager.
    pub advertised_host: Option<String>,
    /// Where workers listen; by default, on the advertised host.
    pub bind_host: Option<String>,
    /// The ports that workers may listen on; `0..=0` for any.
    pub worker_ports: RangeInclusive<u16>,
    /// The `millrace` executable, which runs SQL jobs.
    pub sql_runner: PathBuf,
}

/// What outlasts a connection.
struct TaskManager {
    config: Config,
    artifacts: ArtifactStore,
    /// Holds a folder for each process.
    scratch: PathBuf,
}

/// Serves until a job manager refuses this task manager, and waits for one that is out of reach.
/// `on_registered` gets the id of each registration. Dropping the future kills all workers.
pub async fn run(config: Config, mut on_registered: impl FnMut(&str)) -> Result<()> {
    let folder = std::path::absolute(&config.data_folder).or_cannot("find", &config.data_folder)?;
    let _claim = cluster::claim_data_folder(&folder)?;
    let scratch = folder.join("workers");
    // The workers of an earlier process may still be dying in there.
    let _ = std::fs::remove_dir_all(&scratch);
    let artifacts = ArtifactStore::open(folder.join("artifacts"))?;
    let manager = Arc::new(TaskManager { config, artifacts, scratch });
    let mut pause = FIRST_PAUSE;
    loop {
        let Err(error) = session::run(&manager, |id| {
            pause = FIRST_PAUSE;
            on_registered(id);
        })
        .await;
        if !error.is_transient() {
            return Err(error);
        }
        if pause == FIRST_PAUSE {
            tracing::warn!("{error}; trying again until one answers");
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
