//! The options of the formats `avro` and `avro-confluent`.

use millrace_connectors::avro::{AvroOptions, Codec, Registry};
use millrace_connectors::remote::http::Endpoint;

use super::TableError;
use super::options::Options;

/// `format` is what the options' names start with.
pub(super) fn plain(format: &str, options: &mut Options) -> Result<AvroOptions, TableError> {
    options.choice(&format!("{format}.encoding"), &["binary"])?;
    let codec = options.choice(&format!("{format}.codec"), &Codec::ALL.map(|(name, _)| name))?;
    let codec = Codec::ALL.into_iter().find(|(name, _)| Some(*name) == codec);
    let common = common(format, options)?;
    Ok(AvroOptions { codec: codec.map_or(common.codec, |(_, codec)| codec), ..common })
}

pub(super) fn confluent(format: &str, options: &mut Options) -> Result<AvroOptions, TableError> {
    let key = |name: &str| format!("{format}.{name}");
    // Older scripts have `schema-registry.` before these.
    let mut renamed =
        |name| options.text(&key(name)).or(options.text(&key(&format!("schema-registry.{name}"))));
    let (url, subject) = (renamed("url"), renamed("subject"));
    let mut endpoint = Endpoint::new(
        url.ok_or_else(|| options.missing(&key("url"), "the schema registry's URL"))?,
    );
    endpoint.check().map_err(|error| TableError::in_option(&key("url"), error.to_string()))?;
    options.choice(&key("basic-auth.credentials-source"), &["USER_INFO", "URL"])?;
    options.choice(&key("bearer-auth.credentials-source"), &["STATIC_TOKEN"])?;
    endpoint.user = options.secret(&key("basic-auth.user-info")).map(|both| (both, None));
    endpoint.authorization =
        options.secret(&key("bearer-auth.token")).map(|token| ("Bearer", token));
    endpoint.authorities = options.text(&key("ssl.ca-file")).map(Into::into);
    let in_pem = format!("name a PEM file of authorities in '{}'", key("ssl.ca-file"));
    options.unsupported(&key("ssl.truststore.location"), &in_pem)?;
    options.unsupported(&key("ssl.keystore.location"), "log in with a password or a token")?;
    let registry = Registry { endpoint, subject: subject.map(str::to_owned) };
    Ok(AvroOptions { registry: Some(registry), ..common(format, options)? })
}

fn common(format: &str, options: &mut Options) -> Result<AvroOptions, TableError> {
    Ok(AvroOptions {
        schema: options.text(&format!("{format}.schema")).map(str::to_owned),
        legacy_timestamps: options.flag(&format!("{format}.timestamp_mapping.legacy"))?
            != Some(false),
        ..AvroOptions::default()
    })
}
