//! Calls that ride through a change of leader.

use std::time::{Duration, Instant};

use millrace_runtime::Result;
use millrace_runtime::cluster::{Connection, JobManagers, Tls, Token};

/// How long to wait for job managers that have gone to come back.
const PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A call that has lasted this long was being served, and its failure begins a new outage.
const HEALTHY_CALL: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Client {
    job_managers: JobManagers,
    token: Token,
    tls: Tls,
    connection: Connection,
}

impl Client {
    /// Fails at once if no job manager is there.
    pub async fn connect(job_managers: JobManagers, token: Token, tls: Tls) -> Result<Self> {
        let connection = job_managers.connect(&token, &tls).await?;
        Ok(Self { job_managers, token, tls, connection })
    }

    /// Repeats `call`, at whichever member answers, for as long as its failure may pass.
    pub async fn call<T>(
        &mut self,
        mut call: impl AsyncFnMut(Connection) -> Result<T>,
    ) -> Result<T> {
        let (mut outage, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let began = Instant::now();
            let mut failure = match call(self.connection.clone()).await {
                Err(error) if error.is_transient() => error,
                outcome => return outcome,
            };
            if began.elapsed() > HEALTHY_CALL {
                (outage, pause) = (Instant::now(), FIRST_PAUSE);
            }
            if pause == FIRST_PAUSE {
                eprintln!("{failure}; trying again");
            }
            self.connection = loop {
                if !failure.is_transient() || outage.elapsed() > PATIENCE {
                    return Err(failure);
                }
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                match self.job_managers.connect(&self.token, &self.tls).await {
                    Ok(connection) => break connection,
                    Err(error) => failure = error,
                }
            };
        }
    }
}
