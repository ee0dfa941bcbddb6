//! Finding a cluster and its token.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use millrace_runtime::Result;
use millrace_runtime::cluster::{CLUSTER_VARIABLE, JobManagers, Tls, Token};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::retry::Client;
use crate::text;

/// Where a job manager listens unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8081";

#[derive(Clone, clap::Args)]
pub struct TokenArgs {
    /// The file that holds the cluster's token [default: MILLRACE_TOKEN, or else millrace/token in
    /// the user's config folder]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

/// What every process of a cluster, and every caller, must agree on.
#[derive(Clone, clap::Args)]
pub struct AccessArgs {
    #[command(flatten)]
    pub token: TokenArgs,
    /// Use TLS on every connection, with ca.crt and (for servers) tls.crt and tls.key from this
    /// folder
    #[arg(long, value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
}

impl AccessArgs {
    pub fn for_client(&self) -> Result<(Token, Tls)> {
        Ok((Token::find(self.token.token_file.as_deref())?, Tls::new(self.tls_dir.as_deref())?))
    }

    /// Writes a token if the user has none.
    pub fn for_server(&self) -> Result<(Token, Tls)> {
        let tls = Tls::new(self.tls_dir.as_deref())?;
        tls.check_for_serving()?;
        Ok((Token::find_or_create(self.token.token_file.as_deref())?, tls))
    }
}

#[derive(Clone, clap::Args)]
pub struct ClusterArgs {
    /// The cluster's job managers, such as http://127.0.0.1:8081
    #[arg(long, env = CLUSTER_VARIABLE, value_name = "URL[,URL]")]
    cluster: Option<JobManagers>,
    #[command(flatten)]
    access: AccessArgs,
}

impl ClusterArgs {
    /// Whether the user has named a cluster.
    pub fn is_given(&self) -> bool {
        self.cluster.is_some()
    }

    pub async fn connect(&self) -> Result<Client> {
        let (token, tls) = self.access.for_client()?;
        let job_managers = self.cluster.clone().map_or_else(|| DEFAULT_ADDRESS.parse(), Ok)?;
        Client::connect(job_managers, token, tls).await
    }
}

#[derive(clap::Args)]
pub struct PrintTokenArgs {
    /// Print the token for monitoring, which can neither run nor end jobs
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    token: TokenArgs,
}

pub fn print_token(args: &PrintTokenArgs) -> Result<ExitCode> {
    let token = Token::find(args.token.token_file.as_deref())?;
    text::print(if args.read_only { token.read_only() } else { token }.reveal())
}

/// The link logs in only if a person reads it: any other output may end up in a log.
pub fn print_dashboard(url: &str, token: &Token) -> Result<ExitCode> {
    if !std::io::stdout().is_terminal() {
        return text::print(format!("Dashboard: {url}/"));
    }
    let token = utf8_percent_encode(token.reveal(), NON_ALPHANUMERIC);
    text::print(format!("Dashboard: {url}/#token={token}"))
}
