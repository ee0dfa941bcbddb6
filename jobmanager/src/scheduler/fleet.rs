//! The task managers that the scheduler knows of.

use std::collections::BTreeMap;

use millrace_proto::Registration;

/// How long a task manager has to come back after its stream has closed. One that lives is back at
/// once, as when the job manager that relayed its stream has died.
pub const RECONNECT_MS: u64 = 300;
/// How long a new leader waits for a task manager that hosts a job. That may first have to notice
/// that the old leader has fallen silent.
pub const ADOPTION_MS: u64 = 6000;

/// By id.
#[derive(Debug, Default)]
pub(super) struct Fleet(BTreeMap<String, Host>);

#[derive(Debug, Default)]
struct Host {
    /// Absent until it has registered with this leader.
    registration: Option<Registration>,
    session: u64,
    /// When it counts as lost, while it is not connected.
    lost_at: Option<u64>,
}

impl Fleet {
    /// Waits for a task manager that an earlier leader knew.
    pub fn expect(&mut self, id: &str, now: u64) {
        self.0.insert(id.to_owned(), Host { lost_at: Some(now + ADOPTION_MS), ..Host::default() });
    }

    pub fn arrive(&mut self, id: String, session: u64, registration: Registration) {
        let host = self.0.entry(id).or_default();
        if session > host.session {
            *host = Host { registration: Some(registration), session, lost_at: None };
        }
    }

    pub fn disconnect(&mut self, id: &str, session: u64, now: u64) {
        if let Some(host) = self.0.get_mut(id).filter(|host| host.session == session) {
            host.lost_at.get_or_insert(now + RECONNECT_MS);
        }
    }

    /// Stops waiting for a task manager that is known to have ended. One that is connected has
    /// not: its data folder was copied.
    pub fn give_up(&mut self, id: &str) {
        self.0.get_mut(id).into_iter().flat_map(|host| &mut host.lost_at).for_each(|at| *at = 0);
    }

    pub fn mark_leaving(&mut self, id: &str) {
        let registrations = self.0.get_mut(id).into_iter().flat_map(|host| &mut host.registration);
        registrations.for_each(|registration| registration.is_leaving = true);
    }

    pub fn deadline(&self) -> Option<u64> {
        self.0.values().filter_map(|host| host.lost_at).min()
    }

    /// Removes those whose time is up, and returns each one's id with a cause for its jobs.
    pub fn expire(&mut self, now: u64) -> Vec<(String, String)> {
        let lost = self.0.extract_if(.., |_, host| host.lost_at.is_some_and(|at| at <= now));
        let with_cause = |(id, host): (String, Host)| {
            let cause = match host.registration {
                Some(Registration { host, pid, .. }) => {
                    format!("task manager {id} on {host} (process {pid}) was lost")
                }
                None => format!("task manager {id} was lost while the job managers had no leader"),
            };
            (id, cause)
        };
        lost.map(with_cause).collect()
    }

    pub fn connected(&self) -> impl Iterator<Item = (&String, &Registration)> {
        self.0.keys().filter_map(|id| Some((id, self.registration(id)?)))
    }

    /// Of a task manager that is connected.
    pub fn registration(&self, id: &str) -> Option<&Registration> {
        self.0.get(id).filter(|host| host.lost_at.is_none())?.registration.as_ref()
    }
}
