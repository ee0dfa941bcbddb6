//! One registration with the job managers' leader, and the processes that outlive it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::task_manager_command::Kind as Command;
use millrace_proto::task_manager_event::Kind as Event;
use millrace_proto::{
    Arrival, Nothing, PROTOCOL_VERSION, ProcessExit, Registration, TaskManagerEvent,
};
use millrace_runtime::cluster::Connection;
use millrace_runtime::{Error, Result, launch};
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::TaskManager;
use crate::process::{self, Deadline};

/// Those whose end has not been reported. Dropping this kills them.
#[derive(Default)]
pub struct Processes {
    tasks: JoinSet<ProcessExit>,
    deadlines: HashMap<String, watch::Sender<Option<Instant>>>,
}

impl Processes {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    fn obey(&mut self, command: Command, manager: &Arc<TaskManager>, host: &str) {
        match command {
            Command::Start(start) => {
                let (deadline, told) = watch::channel(None);
                self.deadlines.insert(start.process.clone(), deadline);
                self.tasks.spawn(process::run(manager.clone(), host.into(), start, Deadline(told)));
            }
            Command::Stop(stop) => {
                let at = Instant::now().checked_add(Duration::from_millis(stop.grace_ms));
                self.deadlines.get(&stop.process).map(|deadline| deadline.send_replace(at));
            }
        }
    }
}

/// Obeys the leader until the connection ends, which is an error, or until this task manager is
/// leaving and has no process left.
pub async fn run(
    manager: &Arc<TaskManager>,
    connection: Connection,
    processes: &mut Processes,
    on_registered: impl FnOnce(),
) -> Result<()> {
    let host = match &manager.config.advertised_host {
        Some(host) => host.clone(),
        None => facing_address(&connection).await.map(|ip| ip.to_string()).map_err(|cause| {
            Error::Unavailable(format!("cannot find this host's address: {cause}. Set --advertise"))
        })?,
    };
    let mut is_leaving = manager.leaving.is_cancelled();
    let registration = Some(Registration {
        protocol_version: PROTOCOL_VERSION,
        platform: launch::platform(),
        slots: manager.config.slots,
        host: host.clone(),
        pid: std::process::id(),
        is_leaving,
    });
    let (events, queued) = mpsc::unbounded_channel();
    let report = |event| _ = events.send(TaskManagerEvent { kind: Some(event) });
    report(Event::Arrival(Arrival {
        id: manager.id.clone(),
        registration,
        predecessor: manager.predecessor.clone(),
        processes: processes.deadlines.keys().cloned().collect(),
    }));
    let registered = connection.hosting().register(UnboundedReceiverStream::new(queued)).await;
    let mut commands = registered?.into_inner();
    manager.connection.send_replace(Some(connection));
    on_registered();
    while !(is_leaving && processes.is_empty()) {
        tokio::select! {
            command = commands.message() => {
                let closed = || Error::Unavailable("the job manager has hung up".into());
                if let Some(command) = command?.ok_or_else(closed)?.kind {
                    processes.obey(command, manager, &host);
                }
            }
            Some(exit) = processes.tasks.join_next() => {
                let exit = exit?;
                processes.deadlines.remove(&exit.process);
                report(Event::Exit(exit));
            }
            () = manager.leaving.cancelled(), if !is_leaving => {
                is_leaving = true;
                report(Event::Leaving(Nothing {}));
            }
        }
    }
    Ok(())
}

/// The local address on the route to the job manager. Connecting a UDP socket sends nothing.
async fn facing_address(connection: &Connection) -> std::io::Result<IpAddr> {
    let host = connection.url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = connection.url.port_u16().unwrap_or(80);
    let addresses = tokio::net::lookup_host((host, port)).await?;
    let remote = addresses.min().ok_or(std::io::ErrorKind::NotFound)?;
    let any: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(remote).await?;
    Ok(socket.local_addr()?.ip())
}
