//! The `opensearch` and `elasticsearch` connectors.

use std::sync::Arc;

use millrace_connectors::opensearch::{Index, PAGE_SIZE, Writing};
use millrace_connectors::remote::http::Endpoint;
use millrace_runtime::did_you_mean;
use millrace_runtime::settings::{parse_bytes, parse_duration};
use millrace_runtime::sink::Sink;
use millrace_runtime::source::Source;
use serde_json::Value;

use super::documents::{GUARANTEE, Shape};
use super::options::Options;
use super::{TableError, TableSpec, Upserts, format};

#[derive(Debug)]
pub(super) struct OpenSearch {
    shape: Shape,
    index: Index,
    /// The columns that choose a row's index.
    naming: Vec<String>,
    writing: Writing,
    query: Option<Value>,
    page_size: usize,
}

impl OpenSearch {
    pub fn new(spec: &TableSpec, options: &mut Options) -> Result<Self, TableError> {
        let endpoint = endpoint(options)?;
        let index = Index { endpoint, name: options.required("index", "the index's name")?.into() };
        options.choice("format", &["json"])?;
        let shape = Shape::new(spec, format::json("json", options)?, options)?;
        if shape.is_exact == Some(true) && spec.primary_key.is_empty() {
            let message =
                "only a PRIMARY KEY keeps a document from being written twice; declare one";
            return Err(TableError::in_option(GUARANTEE, message));
        }
        let in_name = |message| TableError::in_option("index", message);
        let naming = index.naming_fields().map_err(|error| in_name(error.to_string()))?;
        let columns = shape.all_names();
        if let Some(unknown) = naming.iter().find(|field| !columns.contains(field)) {
            let nearest = did_you_mean(unknown, columns.iter().map(String::as_str));
            return Err(in_name(format!(
                "the index is named by `{unknown}`, which is no column{nearest}"
            )));
        }
        options.without_effect(&[
            "connection.request-timeout",
            "connection.timeout",
            "scan.scroll.timeout",
            "sink.bulk-flush.backoff.delay",
            "sink.bulk-flush.backoff.max-retries",
            "sink.bulk-flush.backoff.strategy",
            "sink.bulk-flush.interval",
            "sink.flush-on-checkpoint",
        ]);
        let query = options.parsed("scan.query", "a query in JSON", |text| {
            serde_json::from_str(text).ok().filter(Value::is_object)
        })?;
        let page_size =
            options.count("scan.scroll.max-size", 1)?.map_or(PAGE_SIZE, |it| it as usize);
        let writing = writing(shape.key(), options)?;
        Ok(Self { shape, index, naming, writing, query, page_size })
    }

    /// An update could move a row to another index, unless its key chooses the index.
    pub fn upserts(&self) -> Option<Upserts> {
        self.shape.upserts().filter(|_| self.naming.iter().all(|it| self.writing.key.contains(it)))
    }

    pub fn source(&self, projection: &[usize]) -> Result<Arc<dyn Source>, TableError> {
        if !self.naming.is_empty() {
            let message = "an index that is named by its rows cannot be read; write `*` for {…}";
            return Err(TableError::in_option("index", message));
        }
        Ok(self.index.source(self.query.clone(), self.page_size, self.shape.reading(projection)?))
    }

    pub fn sink(&self) -> Result<Arc<dyn Sink>, TableError> {
        Ok(Arc::new(self.index.sink(self.writing.clone(), self.shape.encoders()?)))
    }
}

fn endpoint(options: &mut Options) -> Result<Endpoint, TableError> {
    let hosts = options.required("hosts", "http://HOST:9200, or several with `;` between them")?;
    let prefix = options.text("connection.path-prefix").unwrap_or_default().trim_matches('/');
    let urls = hosts.split([';', ',']).map(|url| url.trim().trim_end_matches('/'));
    let urls: Vec<_> =
        urls.map(|url| [url, prefix].join("/").trim_end_matches('/').to_owned()).collect();
    let mut endpoint = Endpoint::new(urls.join(";"));
    endpoint.check().map_err(|error| TableError::in_option("hosts", error.to_string()))?;
    endpoint.user = match (options.secret("username"), options.secret("password")) {
        (Some(user), Some(password)) => Some((user, Some(password))),
        (None, None) => None,
        _ => return Err(TableError::new("give both 'username' and 'password'")),
    };
    endpoint.authorization = options.secret("api-key").map(|key| ("ApiKey", key));
    endpoint.authorities = options.text("ssl.ca-file").map(Into::into);
    if options.is_on("allow-insecure")? {
        let message =
            "certificates are always checked; name the cluster's authority in 'ssl.ca-file'";
        return Err(TableError::in_option("allow-insecure", message));
    }
    let timeout = options.parsed("socket.timeout", "a duration such as '30 s'", parse_duration)?;
    Ok(Endpoint {
        timeout: timeout.filter(|it| !it.is_zero()).unwrap_or(endpoint.timeout),
        ..endpoint
    })
}

fn writing(key: Vec<String>, options: &mut Options) -> Result<Writing, TableError> {
    let default = Writing::default();
    let delimiter =
        options.parsed("document-id.key-delimiter", "some text without \\", |text| {
            (!text.is_empty() && !text.contains('\\')).then(|| text.to_owned())
        })?;
    // Flink switches a limit off with 0 or -1.
    let max_actions = options.parsed("sink.bulk-flush.max-actions", "a whole number", |text| {
        Some(text.trim().parse::<isize>().ok()?.try_into().unwrap_or(0))
    })?;
    let max_bytes =
        options.parsed("sink.bulk-flush.max-size", "a size such as '2mb'", parse_bytes)?;
    let handler = options.choice("failure-handler", &["fail", "ignore", "retry-rejected"])?;
    Ok(Writing {
        key,
        delimiter: delimiter.unwrap_or(default.delimiter),
        max_actions: max_actions.filter(|&count| count > 0).unwrap_or(default.max_actions),
        max_bytes: max_bytes.filter(|&bytes| bytes > 0).unwrap_or(default.max_bytes),
        skips_refused: handler == Some("ignore"),
    })
}
