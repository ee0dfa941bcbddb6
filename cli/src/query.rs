//! `millrace query`.

use std::process::ExitCode;

use millrace_proto::TableKey;
use millrace_runtime::Result;

use crate::client::ClusterArgs;
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The job's name, its id, or the start of its id
    job: String,
    /// The name that the job gave to `table`
    table: String,
    /// A string as it stands; any other key as JSON, such as 7 or '["eu",7]'
    #[arg(allow_negative_numbers = true)]
    key: String,
    /// Changes nothing, since the answer is always JSON
    #[arg(long = "json", hide = true)]
    _json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(Args { job, table, key, cluster, .. }: Args) -> Result<ExitCode> {
    let (request, mut client) = (TableKey { job, table, key }, cluster.connect().await?);
    let answer = client.call(async |it| Ok(it.jobs().query_table(request.clone()).await?)).await?;
    text::print(answer.into_inner().json)
}
