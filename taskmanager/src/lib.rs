//! The task manager: offers slots to a job manager, and runs jobs' programs as child processes.
//!
//! It knows no operator and sees no row. It caches artifacts, starts and stops a `process` when
//! told to, forwards its `output`, and reports how it ended. Its workers outlive each `session`:
//! it tells the next leader what it runs, and that one adopts or stops them.

mod caches;
mod health;
mod output;
mod process;
mod session;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use millrace_runtime::cluster::artifacts::ArtifactStore;
use millrace_runtime::cluster::{self, Connection, JobManagers, Tls, Token};
use millrace_runtime::settings::MIN_MEMORY;
use millrace_runtime::{IoContext, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::caches::Caches;
use self::session::Processes;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long a task manager that is leaving looks for a leader to hand its work to.
const LEADER_PATIENCE: Duration = Duration::from_secs(5);

/// Set to 0, it keeps mimalloc from using huge pages. Workers are faster with them.
pub const EAGER_HEAP_VARIABLE: &str = "MIMALLOC_ARENA_EAGER_COMMIT";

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
    /// How many bytes of memory all workers together may take.
    pub memory: Option<u64>,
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
    /// `HOST:PORT` for health probes, over plain HTTP.
    pub health_listen: Option<String>,
    /// How long handing its work over may take.
    pub drain_timeout: Duration,
}

impl Config {
    /// Half of a worker's share. The job's code and the rows in flight need the rest.
    fn memory_budget(&self, slots: u32) -> Option<u64> {
        let per_slot = self.memory? / u64::from(self.slots.max(1));
        Some((per_slot * u64::from(slots) / 2).max(MIN_MEMORY as u64))
    }
}

/// What outlasts a connection.
struct TaskManager {
    config: Config,
    id: String,
    /// The id of the last process that had the data folder.
    predecessor: Option<String>,
    artifacts: ArtifactStore,
    /// Holds a folder for each process, and the `caches`.
    scratch: PathBuf,
    caches: Caches,
    /// While registered.
    connection: watch::Sender<Option<Connection>>,
    leaving: CancellationToken,
}

/// Serves until the job managers refuse this task manager, and waits for them while they are out of
/// reach. Once `leave` completes, it has its work moved elsewhere and returns. `on_registered` gets
/// its id after each registration. Dropping the future kills all workers.
pub async fn run(
    config: Config,
    leave: impl Future<Output = ()>,
    on_registered: impl FnMut(&str),
) -> Result<()> {
    let folder = std::path::absolute(&config.data_folder).or_cannot("find", &config.data_folder)?;
    let _claim = cluster::claim_data_folder(&folder)?;
    let scratch = folder.join("workers");
    // The workers of an earlier process may still be dying in there.
    let _ = std::fs::remove_dir_all(&scratch);
    let id = uuid::Uuid::new_v4().simple().to_string()[..12].to_owned();
    let predecessor = std::fs::read_to_string(folder.join("id")).ok();
    std::fs::write(folder.join("id"), &id).or_cannot("write in", &folder)?;
    let artifacts = ArtifactStore::open(folder.join("artifacts"))?;
    let (caches, connection, leaving) = Default::default();
    let manager = Arc::new(TaskManager {
        config,
        id,
        predecessor,
        artifacts,
        scratch,
        caches,
        connection,
        leaving,
    });
    let out_of_time = async {
        leave.await;
        tracing::info!("handing work over");
        manager.leaving.cancel();
        tokio::select! {
            () = tokio::time::sleep(manager.config.drain_timeout) => {}
            () = manager.without_leader() => {}
        }
        tracing::warn!("leaving before all work is handed over; its jobs restart from checkpoints");
    };
    tokio::select! {
        served = stay_registered(&manager, on_registered) => served,
        failed = health::serve(manager.clone()) => failed,
        () = out_of_time => Ok(()),
    }
}

async fn stay_registered(
    manager: &Arc<TaskManager>,
    mut on_registered: impl FnMut(&str),
) -> Result<()> {
    let Config { job_managers, token, tls, .. } = &manager.config;
    let (mut processes, mut failures) = (Processes::default(), 0);
    loop {
        let connected = tokio::select! {
            connected = job_managers.connect(token, tls) => connected,
            () = manager.leaving.cancelled(), if processes.is_empty() => return Ok(()),
        };
        let registered = || {
            failures = 0;
            on_registered(&manager.id);
        };
        match async { session::run(manager, connected?, &mut processes, registered).await }.await {
            Err(error) if error.is_transient() && failures == 0 => {
                tracing::warn!("{error}; trying again until a job manager answers");
            }
            Err(error) if error.is_transient() => {
                tokio::time::sleep(LONGEST_PAUSE.min(FIRST_PAUSE * failures)).await;
            }
            ended => return ended,
        }
        manager.connection.send_replace(None);
        failures = failures.saturating_add(1);
    }
}

impl TaskManager {
    /// Makes a call once registered, and again for as long as its failure may pass.
    async fn call<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut connections = self.connection.subscribe();
        loop {
            let connection = connections.borrow_and_update().clone();
            if let Some(connection) = connection {
                tokio::select! {
                    outcome = call(connection) => match outcome {
                        Err(error) if error.is_transient() => tracing::debug!("{error}"),
                        outcome => return outcome,
                    },
                    _ = connections.changed() => continue,
                }
            }
            let _ = tokio::time::timeout(LONGEST_PAUSE, connections.changed()).await;
        }
    }

    /// Returns once there has been no registration for a while.
    async fn without_leader(&self) {
        let mut connections = self.connection.subscribe();
        loop {
            let _ = connections.wait_for(Option::is_none).await;
            let registered = connections.wait_for(Option::is_some);
            if tokio::time::timeout(LEADER_PATIENCE, registered).await.is_err() {
                return;
            }
        }
    }
}
