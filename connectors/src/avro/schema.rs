//! The Avro schema of a table, with the names and types that Flink gives it.

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use millrace_runtime::{Error, Result};
use serde_json::{Value, json};

use crate::columnar::{map_parts, type_name};

/// A registry finds a schema incompatible with an earlier one of another name.
const RECORD: &str = "org.apache.flink.avro.generated.record";

pub(super) fn derive(table: &Schema, legacy_timestamps: bool) -> Result<String> {
    Ok(Deriving { legacy_timestamps }.record(RECORD, table.fields())?.to_string())
}

struct Deriving {
    legacy_timestamps: bool,
}

impl Deriving {
    fn record(&self, name: &str, fields: &Fields) -> Result<Value> {
        let fields = fields.iter().map(|field| {
            let own = field.name();
            if own.starts_with(|first: char| first.is_ascii_digit())
                || !own.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
            {
                return Err(Error::Invalid(format!(
                    "`{own}` is no name in Avro. Use A to Z, `_` and, after the first place, digits"
                )));
            }
            // Doubling keeps the records of `a_b` and of `a.b` apart.
            let data_type = self.value(&format!("{name}_{}", own.replace('_', "__")), field)?;
            Ok(match field.is_nullable() {
                true => json!({"name": own, "type": data_type, "default": null}),
                false => json!({"name": own, "type": data_type}),
            })
        });
        Ok(json!({"type": "record", "name": name, "fields": fields.collect::<Result<Vec<_>>>()?}))
    }

    /// `name` is for a record within the field.
    fn value(&self, name: &str, field: &Field) -> Result<Value> {
        let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
        let value = match field.data_type() {
            DataType::Boolean => json!("boolean"),
            DataType::Int8 | DataType::Int16 | DataType::Int32 => json!("int"),
            DataType::Int64 => json!("long"),
            DataType::Float32 => json!("float"),
            DataType::Float64 => json!("double"),
            DataType::Utf8 => json!("string"),
            DataType::Binary => json!("bytes"),
            DataType::Decimal128(precision, scale) => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            DataType::Date32 => logical("int", "date"),
            DataType::Time32(_) => logical("int", "time-millis"),
            DataType::Timestamp(unit, zone) => {
                let kind = if zone.is_some() || self.legacy_timestamps { "" } else { "local-" };
                let unit = match unit {
                    TimeUnit::Second | TimeUnit::Millisecond => "millis",
                    TimeUnit::Microsecond => "micros",
                    TimeUnit::Nanosecond => "nanos",
                };
                logical("long", &format!("{kind}timestamp-{unit}"))
            }
            DataType::List(item) => json!({"type": "array", "items": self.value(name, item)?}),
            DataType::Struct(fields) => self.record(name, fields)?,
            other => match map_parts(other) {
                Some((DataType::Utf8, values)) => {
                    let values = Field::new(field.name(), values.clone(), true);
                    json!({"type": "map", "values": self.value(name, &values)?})
                }
                _ => {
                    return Err(Error::Invalid(format!(
                        "`{}` is of type {}, which Avro cannot hold; cast it to another type",
                        field.name(),
                        type_name(other)
                    )));
                }
            },
        };
        Ok(if field.is_nullable() { json!(["null", value]) } else { value })
    }
}
