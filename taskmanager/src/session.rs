//! One registration with a job manager.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::task_manager_command::Kind as Command;
use millrace_proto::task_manager_event::Kind as Event;
use millrace_proto::{PROTOCOL_VERSION, Registration, TaskManagerEvent};
use millrace_runtime::cluster::Connection;
use millrace_runtime::{Error, Result, launch};
use tokio::net::UdpSocket;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{TaskManager, process};

/// What the processes of one registration share.
pub struct Session {
    pub manager: Arc<TaskManager>,
    pub connection: Connection,
    pub host: String,
}

/// Obeys the job manager until the connection ends, and then kills all processes.
pub async fn run(
    manager: &Arc<TaskManager>,
    mut on_registered: impl FnMut(&str),
) -> Result<Infallible> {
    let config = &manager.config;
    let connection = config.job_managers.connect(&config.token, &config.tls).await?;
    let host = match &config.advertised_host {
        Some(host) => host.clone(),
        None => facing_address(&connection).await.map(|ip| ip.to_string()).map_err(|cause| {
            Error::Unavailable(format!("cannot find this host's address: {cause}. Set --advertise"))
        })?,
    };
    let (events, queued) = mpsc::unbounded_channel();
    let report = |event| _ = events.send(TaskManagerEvent { kind: Some(event) });
    report(Event::Registration(Registration {
        protocol_version: PROTOCOL_VERSION,
        platform: launch::platform(),
        slots: config.slots,
        host: host.clone(),
        pid: std::process::id(),
    }));
    let registered = connection.hosting().register(UnboundedReceiverStream::new(queued)).await;
    let mut commands = registered?.into_inner();
    let session = Arc::new(Session { manager: manager.clone(), connection, host });
    let (mut processes, mut stops) = (JoinSet::new(), HashMap::new());
    loop {
        let command = tokio::select! {
            command = commands.message() => command?,
            Some(exit) = processes.join_next() => {
                let exit: millrace_proto::ProcessExit = exit?;
                stops.remove(&exit.process);
                report(Event::Exit(exit));
                continue;
            }
        };
        let closed = || Error::Unavailable("the job manager has closed the connection".into());
        match command.ok_or_else(closed)?.kind {
            Some(Command::Registered(id)) => on_registered(&id),
            Some(Command::Start(start)) => {
                let (stop, stopped) = oneshot::channel();
                stops.insert(start.process.clone(), stop);
                processes.spawn(process::run(session.clone(), start, async {
                    tokio::time::sleep(stopped.await.unwrap_or_default()).await;
                }));
            }
            Some(Command::Stop(stop)) => {
                if let Some(process) = stops.remove(&stop.process) {
                    let _ = process.send(Duration::from_millis(stop.grace_ms));
                }
            }
            None => {}
        }
    }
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
