//! A client of Confluent's schema registry.

use millrace_runtime::{Error, Result};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::format::Flaw;
use crate::remote::http::Endpoint;
use crate::remote::{block_on, persist};

const SERVICE: &str = "the schema registry";
/// The registry's own code for an id that it does not have.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// Where the schemas of messages are.
#[derive(Clone, Debug)]
pub struct Registry {
    /// The registry.
    pub endpoint: Endpoint,
    /// The name under which a writer registers its schema.
    pub subject: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

impl Registry {
    /// The schema with this id, or why its messages cannot be read.
    pub(super) fn schema(&self, id: u32) -> Result<Result<String, Flaw>> {
        let (client, action) = (self.endpoint.client(SERVICE)?, format!("fetch schema {id}"));
        let stored: Option<Stored> = block_on(persist(|| async {
            let request = client.request(Method::GET, &["schemas", "ids", &id.to_string()])?;
            let (status, body) = client.exchange(&action, request).await?;
            let code = client.parse(&body).map(|Refusal { error_code }| error_code);
            match (status, code) {
                (StatusCode::OK, _) => client.parse(&body).map(Some),
                (StatusCode::NOT_FOUND, Ok(SCHEMA_NOT_FOUND)) => Ok(None),
                _ => Err(client.refusal(&action, status, &body)),
            }
        }))?;
        Ok(Err(Flaw::from(match stored {
            None => format!("{} has no schema {id}", client.name),
            Some(Stored { schema_type: Some(kind), .. }) if kind != "AVRO" => {
                format!("schema {id} is {kind}, which is not supported")
            }
            Some(stored) if !stored.references.is_empty() => {
                format!("schema {id} refers to other schemas, which is not supported")
            }
            Some(stored) => return Ok(Ok(stored.schema)),
        })))
    }

    pub(super) fn subject(&self) -> Result<&str> {
        self.subject.as_deref().ok_or_else(|| {
            Error::Invalid("to write Avro with a registry, name the subject for its schema".into())
        })
    }

    /// The id of `schema`. One that the subject already has is only looked up, which a client
    /// without the right to write may do too.
    pub(super) fn register(&self, schema: &str) -> Result<u32> {
        let (client, subject) = (self.endpoint.client(SERVICE)?, self.subject()?);
        let action = format!("register the schema of `{subject}`");
        let post = |path: &[&str]| {
            let body = serde_json::json!({"schema": schema}).to_string();
            let request = client.request(Method::POST, path)?.body(body);
            Ok::<_, Error>(request.header("content-type", "application/vnd.schemaregistry.v1+json"))
        };
        let Registered { id } = block_on(persist(|| async {
            match client.exchange(&action, post(&["subjects", subject])?).await? {
                (StatusCode::OK, known) => client.parse(&known),
                _ => client
                    .parse(&client.send(&action, post(&["subjects", subject, "versions"])?).await?),
            }
        }))?;
        Ok(id)
    }
}
