//! A connection, and what its errors mean.

use std::error::Error as _;
use std::time::Duration;

use millrace_runtime::{Error, Result};
use tokio_postgres::Client;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::Relation;
use super::{Table, address};
use crate::remote::with_causes;
use crate::secret::Secret;

/// The client's own timeout ends once a port has accepted the connection.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Fixes how values are spelled, since stored positions depend on it. Also has the server end the
/// transaction of a worker that froze or vanished, whose locks would hold up the next attempt.
const SETTINGS: &str = "SELECT set_config('TimeZone', $1, false),
    set_config('search_path', coalesce($2, current_setting('search_path')), false),
    set_config('DateStyle', 'ISO, YMD', false), set_config('extra_float_digits', '3', false),
    set_config('idle_in_transaction_session_timeout', '60s', false),
    set_config('tcp_keepalives_idle', '30', false), set_config('tcp_keepalives_interval', '10', false),
    set_config('tcp_keepalives_count', '3', false)";

/// Dropping it closes the connection, which rolls back what is not committed.
pub(super) struct Session {
    pub client: Client,
    pub relation: Relation,
    _connection: AbortOnDropHandle<()>,
}

impl Table {
    pub(super) async fn connect(&self) -> Result<Session> {
        let mut address = address::parse(&Secret::from(&*self.url).reveal()?)?;
        if let Some(user) = &self.user {
            address.config.user(user.reveal()?);
        }
        if let Some(password) = &self.password {
            address.config.password(password.reveal()?);
        }
        let failed = self.cannot("connect for");
        let connecting = address.config.connect(address.tls.connector()?);
        let silent =
            |_| Error::Unavailable(format!("the server of {} does not answer", self.shown()));
        let (client, connection) = tokio::time::timeout(LOGIN_TIMEOUT, connecting)
            .await
            .map_err(silent)?
            .map_err(failed)?;
        // Its error also fails the request that is under way.
        let connection = AbortOnDropHandle::new(tokio::spawn(async { _ = connection.await }));
        client.execute(SETTINGS, &[&self.zone, &address.schemas]).await.map_err(failed)?;
        let relation = Relation::find(&client, self).await?;
        Ok(Session { client, relation, _connection: connection })
    }

    /// Describes an error, as transient if trying again can help. `action` completes
    /// "cannot … TABLE".
    pub(super) fn cannot(&self, action: &str) -> impl Fn(tokio_postgres::Error) -> Error + Copy {
        move |error| {
            let said = |cause| format!("cannot {action} {}: {cause}", self.shown());
            let Some(refusal) = error.as_db_error() else {
                let cause = with_causes(&error);
                let is_io = error.source().is_none_or(|source| source.is::<std::io::Error>());
                return match is_io && !cause.contains("certificate") {
                    true => Error::Unavailable(said(cause)),
                    false => Error::Invalid(said(cause)),
                };
            };
            let details = [Some(refusal.message()), refusal.detail(), refusal.hint()];
            let details = details.into_iter().flatten().map(|it| it.trim_end_matches('.'));
            let message = said(details.collect::<Vec<_>>().join(". "));
            match refusal.code().code() {
                "42P10" => Error::Invalid(format!(
                    "{message}. Give the table a primary key or unique index on ({})",
                    self.key.join(", ")
                )),
                code if may_pass(code) => Error::Unavailable(message),
                _ => Error::Invalid(message),
            }
        }
    }
}

/// Lost connections, deadlocks, a lack of resources, shutdowns, the timeout of a lock or of a
/// transaction, and a server that has become a standby.
fn may_pass(sql_state: &str) -> bool {
    ["08", "40", "53", "57P", "55P03", "25P03", "25006"]
        .iter()
        .any(|class| sql_state.starts_with(class))
}
