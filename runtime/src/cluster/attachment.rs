//! Keeps a worker attached to whichever job manager leads.

use std::convert::Infallible;
use std::time::Duration;

use millrace_proto::{WorkerCommand, WorkerEvent};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{JobManagers, PROCESS_HEADER, Tls, Token};
use crate::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The far ends of a worker's channels, which outlast any connection.
pub struct Attachment {
    pub job_managers: JobManagers,
    pub token: Token,
    pub tls: Tls,
    pub process: String,
    pub commands: UnboundedSender<WorkerCommand>,
    pub events: UnboundedReceiver<WorkerEvent>,
}

impl Attachment {
    /// Ends only if the job managers refuse the worker's token or TLS setting.
    pub async fn run(mut self) -> Result<Infallible> {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.relay(&mut pause).await {
                Err(error) if !error.is_transient() => return Err(error),
                _ => tokio::time::sleep(pause).await,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn relay(&mut self, pause: &mut Duration) -> Result<()> {
        let connection = self.job_managers.connect(&self.token, &self.tls).await;
        // Whoever adopts the worker asks again for what matters.
        while self.events.try_recv().is_ok() {}
        let (events, queued) = mpsc::unbounded_channel();
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(queued));
        let process = self.process.parse().map_err(|_| Error::Internal("bad process id".into()))?;
        request.metadata_mut().insert(PROCESS_HEADER, process);
        let mut commands = connection?.hosting().attach(request).await?.into_inner();
        *pause = FIRST_PAUSE;
        loop {
            tokio::select! {
                Some(event) = self.events.recv() => drop(events.send(event)),
                command = commands.message() => match command? {
                    Some(command) => _ = self.commands.send(command),
                    None => return Ok(()),
                },
            }
        }
    }
}
