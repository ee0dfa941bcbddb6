//! What the API shares, and this member's changing role.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use millrace_proto::{JobStatus, Overview};
use millrace_runtime::location::Location;
use millrace_runtime::{Error, Result};
use tokio::sync::watch;

use crate::artifacts::Artifacts;
use crate::driver::Driver;
use crate::group::{Group, Leadership, Seat, deposed};
use crate::leader::Leader;
use crate::monitor::Monitor;
use crate::output::Outputs;
use crate::submission::Submissions;

/// Who serves calls at the moment.
#[derive(Clone, Default)]
pub enum Role {
    #[default]
    Leaderless,
    Following(Seat),
    Leading(Leader),
}

#[derive(Clone)]
pub struct Cluster {
    pub group: Group,
    pub role: watch::Sender<Role>,
    pub artifacts: Artifacts,
    pub outputs: Outputs,
    pub submissions: Submissions,
    /// Current while this member leads. Shows no job and no state that is not replicated.
    pub overview: watch::Receiver<Overview>,
    /// The other end of `overview`.
    pub shown: watch::Sender<Overview>,
    /// Holds the checkpoints and savepoints of jobs that name no folder.
    pub checkpoints: Arc<Location>,
}

impl Cluster {
    pub fn open(group: Group, folder: &Path, checkpoints: Location) -> Result<Self> {
        let (shown, overview) = watch::channel(Overview::default());
        Ok(Self {
            artifacts: Artifacts::open(folder.join("artifacts"), group.clone())?,
            outputs: Outputs::new(folder.join("output"), group.clone()),
            submissions: Submissions::default(),
            role: watch::Sender::default(),
            checkpoints: Arc::new(checkpoints),
            group,
            overview,
            shown,
        })
    }

    /// Leads or follows, as the group decides, until this member has left it.
    pub async fn play_role(&self) {
        let mut view = self.group.view.clone();
        while view.has_changed().is_ok() {
            let leadership = view.borrow().leadership;
            tokio::select! {
                biased;
                _ = view.wait_for(|view| view.leadership != leadership) => {}
                _ = self.play(leadership) => {}
            }
            self.role.send_if_modified(|role| !matches!(std::mem::take(role), Role::Leaderless));
        }
    }

    async fn play(&self, leadership: Option<Leadership>) -> Infallible {
        match leadership {
            Some(Leadership { seat, term }) if seat == self.group.peers.seat => {
                tracing::info!(term, "this job manager leads");
                let Err(error) = self.lead(term).await;
                tracing::warn!("{error}");
            }
            Some(Leadership { seat, term }) => {
                tracing::info!(term, "{} leads", self.group.peers.shown(seat));
                self.role.send_replace(Role::Following(seat));
            }
            None => {}
        }
        std::future::pending().await
    }

    async fn lead(&self, term: u64) -> Result<Infallible> {
        let driver = Driver::recover(self.clone(), term).await?;
        self.role.send_replace(Role::Leading(driver.leader.clone()));
        driver.run().await
    }

    pub fn leader(&self) -> Result<Leader> {
        match &*self.role.borrow() {
            Role::Leading(leader) => Ok(leader.clone()),
            _ => Err(deposed()),
        }
    }

    /// Empty unless this member leads.
    pub fn monitor(&self) -> Monitor {
        self.leader().map(|leader| leader.monitor).unwrap_or_default()
    }

    /// Whether this member has caught up with a leader, and so can serve calls and stand in for
    /// another.
    pub fn is_ready(&self) -> bool {
        !matches!(*self.role.borrow(), Role::Leaderless) && self.artifacts.has_caught_up()
    }

    /// The job with this id or name, or whose id starts so. A name means its job that has not
    /// ended, or else the latest.
    pub fn find(&self, text: &str) -> Result<JobStatus> {
        let overview = self.overview.borrow();
        let mut found: Vec<_> = overview.jobs.iter().filter(|job| job.name == text).collect();
        let latest = found.last().copied();
        found.retain(|job| !job.state().has_ended());
        if latest.is_none() && !text.is_empty() {
            found.extend(overview.jobs.iter().filter(|job| job.id.starts_with(text)));
        }
        if found.len() > 1 {
            return Err(Error::Invalid(format!(
                "`{text}` fits {} jobs. Give an id from `millrace list`",
                found.len()
            )));
        }
        found.pop().or(latest).cloned().ok_or_else(|| {
            Error::Invalid(format!("there is no job `{text}`. `millrace list` shows the jobs"))
        })
    }
}
